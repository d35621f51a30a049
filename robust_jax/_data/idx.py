"""The IDX files of MNIST and Fashion-MNIST."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def find(folder: Path, name: str) -> Path | None:
    """Looks under the names that downloading and unpacking tools leave."""
    spellings = (name, name.replace("-idx", ".idx"))
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in (".gz", ""))
    return next((path for path in paths if path.is_file()), None)


def read(path: Path, rank: int) -> np.ndarray:
    """An array of bytes with `rank` axes. Compression is told by content, not by name."""
    fix = "Download it again."
    data = path.read_bytes()
    try:
        # Some browsers compress a .gz download a second time.
        for _ in range(2):
            data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or cut short ({error}). {fix}") from None
    header = 4 + 4 * rank
    if len(data) < header or data[:4] != bytes([0, 0, 8, rank]):
        kind = "images" if rank == 3 else "labels"
        raise ValueError(f"{path} is not an IDX file of {kind}. {fix}")
    shape = struct.unpack(f">{rank}I", data[4:header])
    if len(data) - header != math.prod(shape):
        raise ValueError(
            f"{path} should hold {math.prod(shape):,} bytes after its header, "
            f"but holds {len(data) - header:,}. {fix}"
        )
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def read_split(images_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (n, height, width, 1) in [0, 1], and their labels."""
    images, labels = read(images_path, 3), read(labels_path, 1)
    if len(images) != len(labels):
        raise ValueError(
            f"{images_path} has {len(images):,} images but {labels_path} has {len(labels):,} "
            "labels. Use two files from the same download."
        )
    return np.divide(images[..., None], 255, dtype=np.float32), labels.astype(np.int32)
