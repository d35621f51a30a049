"""Reading a downloaded file, however it was compressed."""

import gzip
import zlib
from pathlib import Path

from ..._core.messages import InputError

REFETCH = "Download it again."


def find(folder: Path, name: str) -> Path | None:
    """Looks under the names that downloading and unpacking tools leave."""
    spellings = (name, name.replace("-idx", ".idx"))
    suffixes = (".gz", "", ".txt")
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in suffixes)
    return next((path for path in paths if path.is_file()), None)


def read(path: Path) -> bytes:
    """Compression is told by content, not by name."""
    data = path.read_bytes()
    try:
        # Some browsers compress a .gz download a second time.
        for _ in range(2):
            data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). {REFETCH}") from None
    return data
