"""Images that are too many to hold as floats."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

MOST_AS_FLOATS = 2**28  # Values, which is 1 GiB.

_BLOCK = 2**22


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Pixels:
    """Stands in for the float32 array `stored[rows] / white`, and keeps only the bytes.

    Indexing gives an array, or for very many examples another of these.
    """

    stored: np.ndarray
    rows: np.ndarray
    white: float

    dtype = np.dtype(np.float32)
    ndim = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.stored.shape[1:]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        index, *rest = index if isinstance(index, tuple) else (index,)
        rows = self.rows[index]
        if not rest and rows.ndim == 1 and len(rows) * self.stored[0].size > MOST_AS_FLOATS:
            return dataclasses.replace(self, rows=rows)
        return self._floats(rows)[(*[slice(None)] * rows.ndim, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._floats(self.rows), dtype)

    def _floats(self, rows: np.ndarray) -> np.ndarray:
        return np.divide(self.stored[rows], np.float32(self.white), dtype=np.float32, order="C")

    @functools.cached_property
    def extremes(self) -> np.ndarray:
        """Two images, of each pixel's least and greatest value."""
        ends = [(b.min(axis=0), b.max(axis=0)) for b in (self.stored[r] for r in self._runs())]
        low, high = np.min([e[0] for e in ends], axis=0), np.max([e[1] for e in ends], axis=0)
        return np.stack([low, high]) / np.float32(self.white)

    def min(self, axis: int | None = None) -> Any:
        return self.extremes.min(axis)

    def max(self, axis: int | None = None) -> Any:
        return self.extremes.max(axis)

    def _runs(self) -> list[np.ndarray]:
        return np.array_split(self.rows, min(self.size // _BLOCK + 1, len(self)))

    def blocks(self) -> Iterator[np.ndarray]:
        return map(self._floats, self._runs())

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for rows in self._runs():
            digest.update(self.stored[rows].tobytes())
        return digest.hexdigest()

    def __str__(self) -> str:
        """What a checkpoint knows its data by."""
        return f"#{self.shape}{self._digest}"


def on_host(x: Any) -> Any:
    """`np.asarray`, except that it leaves `Pixels` as they are."""
    return x if isinstance(x, Pixels) else np.asarray(x)
