"""Fetching official files, and checking them before they are used."""

import contextlib
import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from tqdm import tqdm

MIRROR = "ROBUST_JAX_MIRROR"

_SECONDS, _TRIES = 30, 3
_MOST_BYTES = 2**28  # The largest official file has 182 MB.


def fetch(name: str, site: str, checksums: dict[str, str | None], folder: Path) -> None:
    """Raises an OSError that says why, if any file cannot be had."""
    mirror = os.environ.get(MIRROR)
    if mirror == "off":
        raise OSError(f"{MIRROR} is off")
    site = f"{mirror.rstrip('/')}/{name}" if mirror else site
    for file, checksum in checksums.items():
        try:
            found = _retried(f"{site}/{file}", folder / file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise OSError(f"{site}/{file}: {getattr(error, 'reason', error)}") from None
        if checksum not in (None, found):
            raise OSError(f"{site}/{file} has the SHA-256 {found}, not {checksum}")


def _retried(url: str, path: Path) -> str:
    """A transfer that stalls or breaks off is tried again. A refusal or no network is final."""
    for _ in range(_TRIES - 1):
        with contextlib.suppress(ConnectionError, TimeoutError, http.client.IncompleteRead):
            return _save(url, path)
    return _save(url, path)


def _save(url: str, path: Path) -> str:
    digest = hashlib.sha256()
    with urllib.request.urlopen(url, timeout=_SECONDS) as reply, path.open("wb") as file:
        total = int(reply.headers.get("Content-Length") or 0) or None
        with tqdm(desc=path.name, total=total, unit="B", unit_scale=True, delay=2) as bar:
            while block := reply.read(2**16):
                digest.update(block)
                bar.update(file.write(block))
                if file.tell() > _MOST_BYTES:
                    raise OSError("the file is far too large")
        if total and file.tell() < total:
            raise ConnectionError(f"it broke off after {file.tell():,} of {total:,} bytes")
    return digest.hexdigest()
