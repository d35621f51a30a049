"""The binary files of CIFAR-10: each record is a label, then three planes of 32×32 bytes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import files

FOLDER = "cifar-10-batches-bin"  # What the official archive unpacks to.
FILES = ("data_batch_1.bin", "test_batch.bin")
MORE_FILES = tuple(f"data_batch_{number}.bin" for number in range(2, 6))

_RECORD = 1 + 3 * 32 * 32


def _read(path: Path) -> np.ndarray:
    data = files.read(path)
    if not data or len(data) % _RECORD:
        raise ValueError(
            f"{path} holds {len(data):,} bytes, which is no whole number of CIFAR-10's "
            f"{_RECORD:,}-byte records. {files.REFETCH} Take the binary version."
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, _RECORD)
    wrong = np.flatnonzero(records[:, 0] > 9)
    if len(wrong):
        raise ValueError(
            f"Record {wrong[0] + 1:,} of {path} has the label {records[wrong[0], 0]}, where "
            f"CIFAR-10 has 0 to 9. {files.REFETCH} Take the binary version."
        )
    return records


def read_split(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (n, 32, 32, 3) in [0, 1], and their labels."""
    records = np.concatenate([_read(path) for path in paths])
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return np.divide(images, 255, dtype=np.float32, order="C"), records[:, 0].astype(np.int32)
