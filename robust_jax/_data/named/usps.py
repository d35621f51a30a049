"""The USPS digits as text: each line is a digit and then 256 grey values in [-1, 1]."""

import re
from pathlib import Path

import numpy as np

from ..._core.messages import InputError
from ..text import encoding_of
from . import files

FILES = ("zip.train", "zip.test")

_SIDE = 16


def read_split(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (n, 16, 16, 1) in [0, 1], and their labels."""
    data = files.read(path)
    text = data.decode(encoding_of(data)).lstrip("\ufeff")
    rows = [
        _row(fields, f"{path}, line {number},")
        for number, line in enumerate(text.splitlines(), 1)
        if (fields := _fields(line))
    ]
    if not rows:
        raise InputError(f"{path} is empty. {files.REFETCH}")
    table = np.stack(rows)
    images = (table[:, 1:].reshape(-1, _SIDE, _SIDE, 1) + 1) / 2
    return images.astype(np.float32), table[:, 0].astype(np.int32)


def _fields(line: str) -> list[str]:
    fields = re.findall(r'[^\s;"]+', line)
    # If something else parts the values, a comma is a decimal mark.
    if len(fields) > 1 and not any(field.endswith(",") for field in fields):
        return [field.replace(",", ".") for field in fields]
    return re.findall(r'[^\s;",]+', line)


def _row(fields: list[str], place: str) -> np.ndarray:
    expected = f"a digit and {_SIDE**2} grey values from -1 to 1"
    if len(fields) != 1 + _SIDE**2:
        raise InputError(f"{place} has {len(fields)} values, not {expected}. {files.REFETCH}")
    try:
        row = np.array(fields, np.float64)
    except ValueError as error:
        raise InputError(f"{place} is not numbers ({error}). {files.REFETCH}") from None
    if row[0] not in range(10) or not (np.abs(row[1:]) <= 1).all():
        raise InputError(f"{place} is not {expected}. {files.REFETCH}")
    return row
