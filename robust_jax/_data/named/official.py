"""Finding and reading the data sets that have a name."""

import dataclasses
import hashlib
import os
import tempfile
from pathlib import Path

import numpy as np

from ..._core.messages import InputError, flag, note
from ..._store.cache import cache_folder
from ..._store.claims import READING
from ..dataset import Dataset
from .readers import Split, content, find
from .sources import CIFAR_ARCHIVE, CIFAR_FOLDER, SOURCES

_MIRROR = "ROBUST_JAX_MIRROR"
_DIGITS_TEST = 360
_LEAST_EXAMPLES = 32


def load(name: str, folder: Path | None, reading: int = READING) -> Dataset:
    if name == "digits":
        return _digits(folder)
    source, cache = SOURCES[name], cache_folder(name)
    # A folder that holds some of the files is the one meant, and must hold the rest.
    places = [folder] if folder else [place for place in (cache, source.system_folder) if place]
    if folder and not folder.is_dir():
        raise InputError(
            f"There is no folder {folder}. Correct {flag('data_dir')}, or make that folder to have "
            f"{name} downloaded into it."
        )
    place = next((place for place in places if any(_paths(name, place).values())), None)
    if place is None:
        return _download(name, folder or cache)
    data = _read(name, place)
    if _is_official(data, place):
        return data
    note(caveat := f"These files differ from the official {name} data, or are only a part of it.")
    own = f"altered-{name}" if reading == READING else name
    return dataclasses.replace(data, name=own, caveats=(caveat,))


def _is_official(data: Dataset, folder: Path) -> bool:
    source = SOURCES[data.name]
    if source.sha256:
        return data.checksum() == source.sha256
    paths = _paths(data.name, folder).items()
    return all(
        path and hashlib.sha256(content(path)).hexdigest() == source.downloads[file]
        for file, path in paths
    )


def _dataset(name: str, train: Split, test: Split) -> Dataset:
    classes = int(max(train[1].max(initial=0), test[1].max(initial=0))) + 1
    return Dataset(*train, *test, name, tuple(range(classes)))


def _digits(folder: Path | None) -> Dataset:
    if folder is not None:
        raise InputError(
            f"The digits are built in, so {flag('data_dir')} would be ignored. Leave it out, or "
            "name the data set that it holds, such as mnist."
        )
    from sklearn.datasets import load_digits

    digits, cut = load_digits(), -_DIGITS_TEST
    x, y = (digits.images[..., None] / 16).astype(np.float32), digits.target.astype(np.int32)
    return _dataset("digits", (x[:cut], y[:cut]), (x[cut:], y[cut:]))


def _paths(name: str, folder: Path) -> dict[str, Path | None]:
    if name == "cifar10" and (folder / CIFAR_FOLDER).is_dir():
        folder /= CIFAR_FOLDER
    found = {file: find(folder, file) for file in SOURCES[name].files}
    if name == "cifar10" and not any(found.values()) and (folder / CIFAR_ARCHIVE).is_file():
        return {CIFAR_ARCHIVE: folder / CIFAR_ARCHIVE}
    return found


def _fetch(name: str, folder: Path) -> None:
    source, mirror = SOURCES[name], os.environ.get(_MIRROR)
    if mirror == "off":
        raise OSError(f"{_MIRROR} is off")
    import pooch

    site = f"{mirror.rstrip('/')}/{name}" if mirror else source.site
    shelf = pooch.create(folder, site, registry=source.downloads, retry_if_failed=2)
    for file in source.downloads:
        shelf.fetch(file, progressbar=True)


def _download(name: str, folder: Path) -> Dataset:
    """Nothing reaches `folder` until all of it has been checked and read."""
    source, made = SOURCES[name], not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
            _fetch(name, Path(scratch))
            data = _read(name, Path(scratch))
            if source.sha256 not in (None, data.checksum()):
                raise OSError("the files differ from the official data")
            for file in source.downloads:
                Path(scratch, file).replace(folder / file)
    except (OSError, ValueError) as error:
        if made and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        package = f" Debian's dataset-{name} has them too." if source.system_folder else ""
        raise InputError(
            f"Cannot find or download {name} ({str(error).rstrip('.')}). Put "
            f"{', '.join(source.downloads)} from {source.site} in {folder}, or pass their folder "
            f"as {flag('data_dir')}.{package}"
        ) from None
    note(f"Downloaded {name} to {folder}.")
    return data


def _read(name: str, folder: Path) -> Dataset:
    found = _paths(name, folder)
    paths = [path for path in found.values() if path]
    if len(paths) < len(found):
        missing = ", ".join(file for file, path in found.items() if not path)
        raise InputError(
            f"{folder} lacks the {name} files {missing}. Add them from {SOURCES[name].site}, "
            f"gzipped or not, or pass another {flag('data_dir')}."
        )
    train, test = SOURCES[name].read(*paths)
    first, second = train[0].shape, test[0].shape
    if first[1:] != second[1:] or min(first[1:3]) < 8 or min(first[0], second[0]) < _LEAST_EXAMPLES:
        raise InputError(
            f"The training and test images in {folder} have shapes {first} and {second}. Each "
            f"needs {_LEAST_EXAMPLES} or more images, of one size and at least 8×8."
        )
    return _dataset(name, train, test)
