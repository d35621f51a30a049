"""The official files' formats. Each reader gives images in [0, 1], with their labels."""

import gzip
import io
import math
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np

from ..._core.messages import InputError, note
from ..schema import TableOptions
from ..tables import table

Split = tuple[np.ndarray, np.ndarray]

CIFAR_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")

_REFETCH = "Download it again."
_CIFAR_RECORD = 1 + 3 * 32 * 32  # A label, and three planes of bytes.


def find(folder: Path, name: str) -> Path | None:
    """Looks under the names that downloading and unpacking tools leave."""
    spellings = (name, name.replace("-idx", ".idx"))
    suffixes = (".gz", "", ".txt")
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in suffixes)
    return next((path for path in paths if path.is_file()), None)


def content(path: Path) -> bytes:
    """Compression is told by content, not by name."""
    data = path.read_bytes()
    try:
        # Some browsers compress a .gz download a second time.
        for _ in range(2):
            data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). {_REFETCH}") from None
    return data


def _of_bytes(images: np.ndarray, labels: np.ndarray) -> Split:
    return np.divide(images, 255, dtype=np.float32, order="C"), labels.astype(np.int32)


def _idx_array(path: Path, rank: int) -> np.ndarray:
    data, header = content(path), 4 + 4 * rank
    if len(data) < header or data[:4] != bytes([0, 0, 8, rank]):
        kind = "images" if rank == 3 else "labels"
        raise InputError(f"{path} is not an IDX file of {kind}. {_REFETCH}")
    shape = struct.unpack(f">{rank}I", data[4:header])
    if len(data) - header != math.prod(shape):
        raise InputError(
            f"{path} should hold {math.prod(shape):,} bytes after its header, "
            f"but holds {len(data) - header:,}. {_REFETCH}"
        )
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def idx(images_path: Path, labels_path: Path) -> Split:
    """MNIST and Fashion-MNIST."""
    images, labels = _idx_array(images_path, 3), _idx_array(labels_path, 1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_path} has {len(images):,} images but {labels_path} has {len(labels):,} "
            "labels. Use two files from the same download."
        )
    return _of_bytes(images[..., None], labels)


def svhn(path: Path) -> Split:
    """MATLAB files, which call the digit 0 "10"."""
    from scipy.io.matlab import MatReadError, loadmat

    data, fix = content(path), f"{_REFETCH} Take the cropped digits."
    try:
        stored = loadmat(io.BytesIO(data), variable_names=("X", "y"))
        images, labels = stored["X"], stored["y"].ravel()
    except (MatReadError, OSError, ValueError, TypeError, LookupError, RuntimeError, zlib.error):
        raise InputError(f"{path} is not a whole MATLAB file with X and y. {fix}") from None
    if images.dtype != np.uint8 or images.shape != (32, 32, 3, len(labels)):
        raise InputError(
            f"X in {path} is {images.dtype} of shape {images.shape}, not uint8 of shape "
            f"(32, 32, 3, {len(labels)}). {fix}"
        )
    if not np.isin(labels, np.arange(11)).all():
        raise InputError(f"y in {path} holds values other than 0 to 10. {fix}")
    return _of_bytes(images.transpose(3, 0, 1, 2), labels % 10)


def usps(path: Path) -> Split:
    grid = table.read(path, TableOptions.of(header=False))
    values = np.column_stack([grid.numbers(name, None) for name in grid.columns])
    digits, grey = values[:, 0], values[:, 1:]
    fits = np.isin(digits, range(10)) & (np.abs(grey) <= 1).all(axis=1) & (grey.shape[1] == 256)
    if not fits.all():
        raise InputError(
            f"{path}, {grid.line(fits.argmin())}, is not a digit and 256 grey values from -1 to 1. "
            f"{_REFETCH}"
        )
    return ((grey.reshape(-1, 16, 16, 1) + 1) / 2).astype(np.float32), digits.astype(np.int32)


def _cifar_records(data: bytes, path: Path) -> np.ndarray:
    fix = f"{_REFETCH} Take the binary version."
    if not data or len(data) % _CIFAR_RECORD:
        raise InputError(
            f"{path} holds {len(data):,} bytes, which is no whole number of CIFAR-10's "
            f"{_CIFAR_RECORD:,}-byte records. {fix}"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, _CIFAR_RECORD)
    for wrong in np.flatnonzero(records[:, 0] > 9):
        raise InputError(
            f"Record {wrong + 1:,} of {path} has the label {records[wrong, 0]}, where CIFAR-10 "
            f"has 0 to 9. {fix}"
        )
    return records


def _cifar_archive(path: Path) -> list[np.ndarray]:
    """Reads the official archive where it is, without unpacking it."""
    found = {}
    try:
        with tarfile.open(path, "r|*") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                name = Path(member.name).name
                if name in CIFAR_BATCHES and (file := archive.extractfile(member)):
                    found[name] = _cifar_records(file.read(), path / name)
        return [found[name] for name in CIFAR_BATCHES]
    except (tarfile.TarError, EOFError, KeyError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). {_REFETCH}") from None


def cifar(first: Path, test: Path | None = None) -> list[Split]:
    """Both sets: from the archive, or from whichever training batches lie beside the first."""
    if test is None:
        batches = _cifar_archive(first)
    else:
        paths = filter(None, (find(first.parent, name) for name in CIFAR_BATCHES))
        batches = [_cifar_records(content(path), path) for path in paths]
    sets = np.concatenate(batches[:-1]), batches[-1]
    if len(batches) < len(CIFAR_BATCHES):
        note(
            f"{first.parent} has {len(batches) - 1} of CIFAR-10's 5 training batches, so only "
            f"{len(sets[0]):,} training images are used."
        )
    return [_of_bytes(s[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), s[:, 0]) for s in sets]
