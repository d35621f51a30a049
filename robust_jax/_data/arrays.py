"""NumPy's .npy and .npz files. Nothing is unpickled."""

import contextlib
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse

from .._core.messages import InputError, flag, note
from .examples import Examples
from .labels import check_present
from .limits import MOST_VALUES, check_size
from .tables.grid import Grid

_MAGIC = b"\x93NUMPY"
_INPUTS = ("x", "images", "image", "imgs", "inputs", "features", "data", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "arr_1")
_TESTS = ("test", "val", "valid", "validation", "dev")
_SPARSE = {"format", "shape", "data"}
_WIDEST = 2**16  # Bytes in one value.
_DAMAGE = ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError


@contextlib.contextmanager
def _reading(place: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{place} is cut short, damaged or not a NumPy file ({error}). Save it again with "
            "numpy.save or numpy.savez."
        ) from None


def _shape(file: IO[bytes], place: object) -> tuple[int, ...]:
    """Reads the header alone, so that an unusable array is refused before it is loaded."""
    formats = np.lib.format
    first = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{place} holds Python objects, which could run code when read. Save it with "
            ".astype(float), or .astype(str) for labels."
        )
    if dtype.itemsize > _WIDEST and not dtype.names:
        raise InputError(f"{place} has values of {dtype.itemsize:,} bytes. Save numbers or labels.")
    # Text and records count as the numbers that would take their room.
    _check_size(place, (*shape, *[dtype.itemsize // 4] * (dtype.itemsize > 8)), dtype)
    return shape


def _check_size(place: object, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if np.prod(shape, dtype=float) > MOST_VALUES:
        check_size(place, shape, as_bytes=dtype == np.uint8 and len(shape) > 2)


def _read_npy(path: Path) -> np.ndarray:
    with _reading(path):
        with path.open("rb") as file:
            _shape(file, path)
        return np.load(path, mmap_mode="r", allow_pickle=False)


def _is_single(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def is_one(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") or _is_single(path)


def has_fields(path: Path) -> bool:
    """Whether it is a structured .npy file, which is a table with named columns."""
    return _is_single(path) and bool(_read_npy(path).dtype.names)


def read_fields(path: Path, *_: object) -> Grid:
    records = _read_npy(path).reshape(-1)
    columns: dict[str, np.ndarray] = {}
    for name in records.dtype.names or ():
        values = records[name]
        if values.ndim > 1:
            columns |= {f"{name}[{i}]": v for i, v in enumerate(values.reshape(len(values), -1).T)}
        else:
            columns[name] = (
                np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
            )
    if not len(records):
        raise InputError(f"{path} is empty.")
    return Grid.of(str(path), columns)


def read(path: Path, label: str | None, labelled: bool = True) -> list[Examples]:
    """`label` is a key of an .npz file, or an .npy file. Unless `labelled`, none is checked."""
    parts = _read(path, label)
    for part in parts:
        if labelled and part.y is not None:
            check_present(part.y, path.name)
    return parts


def _read(path: Path, label: str | None) -> list[Examples]:
    single, apart = _is_single(path), None
    if label is not None and (single or label.endswith(".npy")):
        if not Path(label).expanduser().is_file():
            raise InputError(
                f"For {path}, {flag('label')} is an .npy file of labels. There is no {label}."
            )
        apart = _read_npy(Path(label).expanduser())
    if single:
        return [Examples(str(path), _read_npy(path), apart)]

    with _reading(path), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

        def load(key: str) -> np.ndarray:
            place = f"{key} in {path}"
            with _reading(place):
                with archive.open(f"{key}.npy") as file:
                    _shape(file, place)
                with archive.open(f"{key}.npy") as file:
                    return np.lib.format.read_array(file, allow_pickle=False)

        if {*keys} >= _SPARSE:
            for key in keys:
                with archive.open(f"{key}.npy") as member:
                    _shape(member, f"{key} in {path}")
            if label is not None and apart is None:
                raise InputError(f"{path} is a sparse matrix. Give {flag('label')} an .npy file.")
            _check_size(path, tuple(load("shape").tolist()), np.dtype(float))
            matrix = scipy.sparse.load_npz(path)
            getattr(matrix, "check_format", bool)()  # An index out of range would crash SciPy.
            return [Examples(str(path), matrix.toarray(), apart)]
        pairs = _choose(path, keys, label if apart is None else None)
        if unused := [key for key in keys if not any(key in pair for pair in pairs)]:
            note(f"{path}: not using {', '.join(unused)}.")
        return [
            Examples(f"{x} in {path}", load(x), load(y) if y and apart is None else apart)
            for x, y in pairs
        ]


def _choose(path: Path, keys: list[str], label: str | None) -> list[tuple[str, str | None]]:
    """The keys of the inputs and the labels, for one split or for two."""

    def find(names: tuple[str, ...], split: str) -> str | None:
        spellings = [(n + split, split + n) for n in (_plain(name) for name in names)]
        return next((key for pair in spellings for key in keys if _plain(key) in pair), None)

    wanted = _LABELS if label is None else (label,)
    test = next((split for split in _TESTS if find(_INPUTS, split)), None)
    splits = ["" if find(_INPUTS, "") else "train"]
    if test and find(_INPUTS, "train"):
        splits = ["train", test]
    pairs = [(find(_INPUTS, split), find(wanted, split)) for split in splits]
    if pairs[0][0] is None:
        y = find(wanted, "")
        rest = [key for key in keys if key != y]
        pairs = [(rest[0] if len(rest) == 1 else None, y)]
    if any(x is None or (label is not None and y is None) for x, y in pairs):
        raise InputError(
            f"{path} has the arrays {', '.join(keys) or '(none)'}"
            f"{'' if label is None else f', and none is {label}'}. Name them x and y, or "
            f"x_train, y_train, x_test and y_test, or give the labels' name as {flag('label')}."
        )
    return [(x, y) for x, y in pairs if x]


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())
