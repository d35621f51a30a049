"""The IDX files of MNIST and Fashion-MNIST."""

import math
import struct
from pathlib import Path

import numpy as np

from ..._core.messages import InputError
from . import files

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def read(path: Path, rank: int) -> np.ndarray:
    """An array of bytes with `rank` axes."""
    data, fix = files.read(path), files.REFETCH
    header = 4 + 4 * rank
    if len(data) < header or data[:4] != bytes([0, 0, 8, rank]):
        kind = "images" if rank == 3 else "labels"
        raise InputError(f"{path} is not an IDX file of {kind}. {fix}")
    shape = struct.unpack(f">{rank}I", data[4:header])
    if len(data) - header != math.prod(shape):
        raise InputError(
            f"{path} should hold {math.prod(shape):,} bytes after its header, "
            f"but holds {len(data) - header:,}. {fix}"
        )
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def read_split(images_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (n, height, width, 1) in [0, 1], and their labels."""
    images, labels = read(images_path, 3), read(labels_path, 1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_path} has {len(images):,} images but {labels_path} has {len(labels):,} "
            "labels. Use two files from the same download."
        )
    return np.divide(images[..., None], 255, dtype=np.float32), labels.astype(np.int32)
