"""From a name or a path to a data set."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from .._core.checks import check_count
from .._core.framing import Framing
from .._core.messages import InputError, flag
from .._core.settings import declared, taking
from . import arrays, labels
from .dataset import Dataset
from .examples import Examples, assemble, laid_out
from .formats import TABLES, as_grid, kind_of
from .images import pictures, tfds
from .named import official
from .named.sources import SOURCES
from .options import DataOptions, FileOptions
from .schema import Schema, TableOptions
from .tables import features, workbook

_KEYWORDS = {n: each for n, each in declared(DataOptions).items() if n not in ("data", "data_dir")}
_OF_TABLES = [name for name in _KEYWORDS if name not in ("label", "test_data", "size")]

Place = str | os.PathLike[str]


@taking(_KEYWORDS)
def load_dataset(name: Place, data_dir: Place | None = None, **options: Any) -> Dataset:
    """Loads any data that the commands take, and says on stderr what it made of it.

    Args:
        name: "digits", "mnist", "fashion-mnist", "cifar10", "svhn", "usps", "tfds:NAME", or the
            path of a table (CSV, Excel, Parquet or Feather), of an .npy or .npz file, or of a
            folder of images.
        data_dir: The folder of a named data set's files. Missing ones are downloaded.
        **options: The commands' other data flags, such as `label`, `ignore`, `test_data` and
            `size`. `help` lists them all.

    Examples:
        >>> data = rj.load_dataset("digits")
        >>> print(data.x_train.shape, data.x_test.shape, data.classes)
        (1437, 8, 8, 1) (360, 8, 8, 1) 10
    """
    return load_like(None, data=name, data_dir=data_dir, **options)


def load_like(like: Schema | None, **given: Any) -> Dataset:
    """`load_dataset`, where a table gets the columns of a trained model's schema."""
    options = TableOptions.of(**given)
    name, size = options.data, options.size
    if not isinstance(given["data"], str | os.PathLike):
        raise InputError(f"name must be a name or a path, not {type(given['data']).__name__}.")
    if not isinstance(size, Framing | None):
        check_count(flag("size"), size)
    named = isinstance(name, str) and (name in SOURCES or name.startswith("tfds:"))
    name = f"./{name}" if not named and str(name) in SOURCES else str(name)
    label = None if options.label is None else str(options.label)
    data = _load(dataclasses.replace(options, data=name, label=label), like)

    source = {option: getattr(options, option) for option in declared(DataOptions)}
    source |= {"data": name, "label": label, "size": size if isinstance(size, int) else None}
    paths = {"data": not named, "data_dir": True, "test_data": True}
    for option, is_path in (paths | {"label": str(label).endswith(".npy")}).items():
        if is_path and source[option]:
            source[option] = str(Path(source[option]).expanduser().absolute())
    return dataclasses.replace(data, source=source)


def name_of(given: str) -> str:
    """What data are called, as far as that is known without reading them."""
    if given in SOURCES or given.startswith("tfds:"):
        return given
    # A folder named like a built-in set must not inherit its settings.
    own = Path(given).expanduser().resolve().name
    return f"./{own}" if own in SOURCES else own


def needs_resizing(name: str, test_data: Path | None, size: int) -> bool:
    """Whether these are image files that are larger than `size`, or not of one size."""
    if name in SOURCES or name.startswith("tfds:"):
        return name not in SOURCES
    paths = [path.expanduser() for path in (Path(name), test_data) if path]
    sizes = pictures.sizes(paths) if all(path.is_dir() for path in paths) else {(0, 0)}
    return len(sizes) > 1 or max(*sizes.pop()) > size


def _refuse(what: str, options: TableOptions, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        for_any = name == "holdout" and value in ("random", "last") and what not in SOURCES
        if value not in (None, ()) and not (for_any or isinstance(value, Framing)):
            raise InputError(f"{flag(name)} is not for {what}. Leave it out.")


def _of_arrays(parts: list[Examples], options: TableOptions, like: Schema | None) -> list[Examples]:
    _refuse("arrays", options, *declared(FileOptions), "missing", "na")
    if any(laid_out(part).ndim > 2 for part in parts):
        _refuse("images", options, *_OF_TABLES)
        return parts
    unlabelled, first = dataclasses.replace(options, label=None), parts[0]
    own = like and dataclasses.replace(like, label=None)
    y = None if first.y is None else labels.flatten(first.y, len(first.x), first.place)
    found = features.examples([*map(as_grid, parts)], unlabelled, own, given=y)
    return [dataclasses.replace(f, y=part.y) for f, part in zip(found, parts, strict=True)]


def _load(options: TableOptions, like: Schema | None) -> Dataset:
    name, test, size, label = options.data, options.test_data, options.size, options.label
    folder = options.data_dir and Path(options.data_dir).expanduser()
    if not any(Path(each).suffix.lower() in workbook.SUFFIXES for each in (name, test or "")):
        _refuse("anything but a workbook", options, "sheet")
    if name in SOURCES:
        _refuse(name, options, *_KEYWORDS)
        return official.load(name, folder, options.reading)
    if name.startswith("tfds:"):
        _refuse(name, options, "test_data")
        found = tfds.read(name.removeprefix("tfds:"), folder, label, size)
        return assemble(name, _of_arrays(found, options, like), size, options)

    paths = [Path(path).expanduser() for path in (name, test) if path]
    kinds = [kind_of(path) for path in paths] if name.strip() else []
    if not kinds or (kinds[0] != kinds[-1] and not TABLES.keys() >= {*kinds}):
        raise InputError(
            f"The data and any {flag('test_data')} must be two tables, arrays or folders."
        )
    _refuse("a path", options, "data_dir")
    if kinds[0] == "folder":
        _refuse("a folder of images", options, "label", *_OF_TABLES)
        parts = pictures.read(paths, size)
    elif kinds[0] == "arrays":
        found = [part for path in paths for part in arrays.read(path, label)]
        parts = _of_arrays(found, options, like)
    else:
        if "text" not in kinds:
            _refuse("a table that is not text", options, *declared(FileOptions))
        parts = []
        for path, kind in zip(paths, kinds, strict=True):
            grid = TABLES[kind](path, options, like)
            parts += features.examples([grid], options, like, not parts)
            del grid
            like = parts[0].schema
    if len(parts) > 2:
        raise InputError(f"{name} has a test set of its own. Leave out {flag('test_data')}.")
    return assemble(name_of(str(paths[0].absolute())), parts, size, options)
