"""The binary files of CIFAR-10: each record is a label, then three planes of 32×32 bytes."""

import tarfile
import zlib
from pathlib import Path

import numpy as np

from ..._core.messages import InputError, note
from . import files

ARCHIVE = "cifar-10-binary.tar.gz"
FOLDER = "cifar-10-batches-bin"  # What the official archive unpacks to.
FILES = ("data_batch_1.bin", "test_batch.bin")
MORE_FILES = tuple(f"data_batch_{number}.bin" for number in range(2, 6))

_RECORD = 1 + 3 * 32 * 32


Split = tuple[np.ndarray, np.ndarray]


def _records(data: bytes, path: Path) -> np.ndarray:
    if not data or len(data) % _RECORD:
        raise InputError(
            f"{path} holds {len(data):,} bytes, which is no whole number of CIFAR-10's "
            f"{_RECORD:,}-byte records. {files.REFETCH} Take the binary version."
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, _RECORD)
    wrong = np.flatnonzero(records[:, 0] > 9)
    if len(wrong):
        raise InputError(
            f"Record {wrong[0] + 1:,} of {path} has the label {records[wrong[0], 0]}, where "
            f"CIFAR-10 has 0 to 9. {files.REFETCH} Take the binary version."
        )
    return records


def _split(batches: list[np.ndarray]) -> Split:
    """Images of shape (n, 32, 32, 3) in [0, 1], and their labels."""
    records = np.concatenate(batches)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return np.divide(images, 255, dtype=np.float32, order="C"), records[:, 0].astype(np.int32)


def read_files(first: Path, test: Path) -> tuple[Split, Split]:
    """Takes whichever other training batches lie beside the first."""
    more = [path for file in MORE_FILES if (path := files.find(first.parent, file))]
    batches = [_records(files.read(path), path) for path in (first, *more, test)]
    if len(more) < len(MORE_FILES):
        note(
            f"{first.parent} has {1 + len(more)} of CIFAR-10's 5 training batches, so only "
            f"{sum(map(len, batches[:-1])):,} training images are used."
        )
    return _split(batches[:-1]), _split(batches[-1:])


def read_archive(path: Path) -> tuple[Split, Split]:
    """Reads the official archive where it is, without unpacking it."""
    names, found = (FILES[0], *MORE_FILES, FILES[1]), {}
    try:
        with tarfile.open(path, "r|*") as archive:
            for member in archive:
                name = Path(member.name).name
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    found[name] = _records(file.read(), path / name)
        batches = [found[name] for name in names]
    except (tarfile.TarError, EOFError, KeyError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). {files.REFETCH}") from None
    return _split(batches[:-1]), _split(batches[-1:])
