"""Turning a file's bytes into text."""

from pathlib import Path

import charset_normalizer

from .._messages import InputError, flag

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def encoding_of(data: bytes, path: Path) -> str:
    # Numbers look like noise to the test for language, so only whether the bytes decode counts.
    found = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=99
    ).best()
    if found is None:
        raise not_text(path)
    return found.encoding


def not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not a table of text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
        f"Save it as CSV or .npz, or name its encoding, as in {flag('encoding', 'utf-16-le')}."
    )
