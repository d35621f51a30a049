"""Turning a file's bytes into text."""

import itertools
import re
from pathlib import Path

import chardet

from .._core.messages import InputError, flag

_TELLING_WORD = re.compile(rb"(?<![@-~])[@-~]*+[\x80-\xff][@-~\x80-\xff]*")


def encoding_of(data: bytes) -> str:
    # A table is mostly numbers, which say nothing of its language and would drown its words.
    # In UTF-16 and UTF-32 the start tells.
    found = (word[0] for word in itertools.islice(_TELLING_WORD.finditer(data), 10_000))
    words = data[:1024] if b"\0" in data[:1024] else b" ".join(dict.fromkeys(found))
    return chardet.detect(words, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"] or "utf-8"


def not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not a table of text. Save it as CSV or .npz, or name its encoding, as in "
        f"{flag('encoding', 'utf-16-le')}."
    )
