"""Data sets that tensorflow-datasets has prepared. Neither TensorFlow nor the network is used."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.framing import Framing
from ..._core.messages import InputError, flag, needs
from ..examples import Examples, Size, fit_array
from ..limits import check_size
from .pictures import fitted

_INFO = "dataset_info.json"
_BLOCK = 256


def read(name: str, folder: Path | None, label: str | None, size: Size) -> list[Examples]:
    tfds = needs("tensorflow_datasets", "tfds")
    root = folder or Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    if importlib.util.find_spec("array_record") is None:
        raise InputError(
            "tfds: data needs the array-record package, which tensorflow-datasets installs only on "
            "Linux. Install it if your system has it, or save the data as .npz elsewhere."
        )

    def prepare(place: object) -> str:
        return (
            f"Prepare it in Python with tfds.builder({name!r}, data_dir={str(place)!r}, "
            "file_format='array_record').download_and_prepare(). Most stock sets need TensorFlow "
            "for that step."
        )

    # Loading by name would ask cloud storage about the data set, so this opens its folder.
    place = _find(name, root, prepare(root))
    try:
        builder = tfds.builder_from_directory(place)
        info = builder.info
        if info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            raise InputError("its records are in a format that needs TensorFlow")
        test = next((split for split in ("test", "validation") if split in info.splits), None)
        splits = ["train", *filter(None, [test])] if "train" in info.splits else [*info.splits][:1]
        sources = [builder.as_data_source(split) for split in splits]
    except Exception as error:  # The library raises every kind.
        raise InputError(f"Cannot read {place} ({error}). {prepare('NEW_FOLDER')}") from None

    keys = info.supervised_keys or ()
    inputs, target = keys[:2] if keys else ("image", "label" if "label" in info.features else None)
    target = label or target
    asked = filter(None, (inputs, target))
    if not all(isinstance(key, str) and key in info.features for key in asked):
        raise InputError(
            f"tfds:{name} has the features {', '.join(info.features)}, but {inputs} and {target} "
            f"are needed. Name the labels with {flag('label')}, or export the data as .npz."
        )
    feature = info.features[inputs]
    shape, count = getattr(feature, "shape", None), sum(map(len, sources))
    if isinstance(feature, tfds.features.Image) and (size or None in feature.shape[:2]):
        sizes = [example[inputs].shape for example in _block(sources[0], 0, place)]
        each = [s[:2] for s in sizes] if len({*sizes}) > 1 else [sizes[0][:2]]
        sides, size = fitted(each, sizes[0][2], size)
        shape = (*sides, sizes[0][2])
    else:
        size = None
    framing = size if isinstance(size, Framing) else None
    if not isinstance(shape, tuple) or None in shape or isinstance(feature, tfds.features.Text):
        raise InputError(f"{inputs} in tfds:{name} is not an image or a tensor of fixed shape.")
    as_bytes = feature.np_dtype == np.uint8
    check_size(f"tfds:{name}", (count, *shape), len(shape) == 3, as_bytes, bool(framing))

    parts = []
    for split, source in zip(splits, sources, strict=True):
        x, y = np.empty((len(source), *shape), feature.np_dtype), []
        for start in range(0, len(source), _BLOCK):
            for i, example in enumerate(_block(source, start, place), start):
                x[i] = fit_array(np.asarray(example[inputs]), shape, framing)
                y += [example[target]] if target else []
        where = f"{split} in tfds:{name}"
        parts.append(Examples(where, x, np.array(y) if target else None, size=size))
    return parts


def _find(name: str, root: Path, fix: str) -> Path:
    """The newest prepared version of NAME[/CONFIG][:VERSION]."""
    base, _, version = name.partition(":")
    if not re.fullmatch(r"\w+(/[\w.-]+)?", base):
        raise InputError(f"tfds:{name} is not of the form tfds:NAME[/CONFIG][:VERSION].")
    version = version or "*"
    for pattern in (f"{version}/{_INFO}", f"*/{version}/{_INFO}"):
        found = [path.parent for path in (root / base).glob(pattern)]
        found = [path for path in found if re.fullmatch(r"\d+\.\d+\.\d+", path.name)]
        if len(configs := sorted({path.parent.name for path in found})) > 1:
            raise InputError(f"Choose one of {', '.join(f'tfds:{base}/{c}' for c in configs)}.")
        if found:
            return max(found, key=lambda path: [*map(int, path.name.split("."))])
    raise InputError(f"{root} has no prepared {name}. Pass its {flag('data_dir')}. Or else: {fix}")


def _block(source: Any, start: int, place: Path) -> list[dict[str, Any]]:
    try:
        return list(source.__getitems__([*range(start, min(start + _BLOCK, len(source)))]))
    except Exception as error:
        raise InputError(
            f"The records from {start} in {place} are damaged ({error}). Prepare it again."
        ) from None
