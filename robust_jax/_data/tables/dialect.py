"""How a table was saved: its encoding, its separator and the way it writes numbers."""

import bz2
import collections
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from ..._core.messages import InputError, flag, note
from ..limits import MOST_VALUES, check_size

# A line number, and the cells without the space around them.
Row = tuple[int, list[str]]

_TELLING_WORD = re.compile(rb"(?<![@-~])[@-~]*+[\x80-\xff][@-~\x80-\xff]*")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_DAMAGE = EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
_SPACES = str.maketrans(
    {"\u2212": "-", "\u2013": "-", **dict.fromkeys("\xa0\u202f\u2009'\u2019", " ")}
)
_TRUTHS = {"true": 1.0, "false": 0.0}
_NEGATIVE = re.compile(r"^(?:\(([\d., ]+)\)|([\d., ]+)-)$")  # As accounts have it: (1.5) or 1.5-.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} ]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}


def _only_member(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
        if len(files) != 1:
            raise InputError(f"{path} is an archive of {len(files):,} files. Unpack it.")
        return archive.open(files[0])


_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"PK\x03\x04": _only_member,
}


def encoding_of(data: bytes) -> str:
    # A table is mostly numbers, which say nothing of its language and would drown its words.
    # In UTF-16 and UTF-32 the start tells.
    found = (word[0] for word in itertools.islice(_TELLING_WORD.finditer(data), 10_000))
    words = data[:1024] if b"\0" in data[:1024] else b" ".join(dict.fromkeys(found))
    guess = chardet.detect(words, encoding_era=chardet.EncodingEra.MODERN_WEB)
    # A few signs, such as µm and °C, are as good in any code page. Most such files are Western.
    return guess["encoding"] if guess["encoding"] and guess["confidence"] > 0.025 else "cp1252"


def text(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:
        start = file.read(10)
    opener = next((each for magic, each in _UNPACKERS.items() if re.match(magic, start)), open)
    try:
        with opener(path, "rb") as raw:
            _check_length(raw, path)
            if encoding is None and "utf" not in (encoding := encoding_of(raw.read())).lower():
                note(f"{path} seems to be in {encoding}. {flag('encoding')} overrules that.")
            raw.seek(0)
            found = io.TextIOWrapper(raw, encoding).read()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} ({error}). Give another {flag('encoding')}."
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from None
    if "\0" in found:
        raise InputError(
            f"{path} is not a table of text. Save it as CSV or .npz, or name its encoding, as in "
            f"{flag('encoding', 'utf-16-le')}."
        )
    return found.replace("\ufeff", "").rstrip("\x1a")  # Joined files have a mark each.


def _check_length(raw: IO[bytes], path: Path) -> None:
    """Refuses a huge file before it is read whole, by a guess from its start."""
    head = raw.read(2**12)
    guess = raw.seek(0, io.SEEK_END) * len(re.findall(rb"\d\0*[,;|\s]", head)) // 2**12
    raw.seek(0)
    if guess > 2 * MOST_VALUES:
        check_size(path, (guess, 1))


def unclosed(place: object, why: object) -> InputError:
    return InputError(f"{place} cannot be read ({why}). Look for an unclosed quote.")


def rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    """A few lines, which may differ in width, as the rows that are not empty."""
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise unclosed(path, error) from None


def find_separator(sample: list[str], path: Path) -> str:
    """The one that most often gives the last rows one width, and then most numbers."""
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0]):
        return declared[1]
    filled = [line for line in sample if line.strip(" \t\r\n,;|")] or sample
    tail = ([line for line in filled if line[0] != "#"] or filled)[-12:]

    def merit(separator: str) -> tuple[float, float]:
        try:
            found = [cells for _, cells in rows(tail, separator, path)]
        except ValueError:
            return -1, 0
        widths = collections.Counter(len(cells) for cells in found[::-1])
        width, count = widths.most_common(1)[0] if found else (1, 0)
        cells = [cell for row in found for cell in row[:50] if cell]
        numbers = sum(map(is_number, cells)) / max(len(cells), 1)
        # Splitting at decimal commas leaves the true separator in every row.
        later = found[len(found) // 2 :]
        rivals = "\t;|" if separator == "," else ""
        others = ({"".join(row).count(other) for row in later} for other in rivals)
        quoted = any('"' in line for line in tail)
        if width == 1 or (not quoted and any(len(c) == 1 and c != {0} for c in others)):
            return 0, numbers * (separator == ",")
        if separator == " ":  # Text has spaces of its own.
            return 0.9 * count / len(found) * (numbers > 0), numbers
        return count / len(found) * (1 if numbers else 0.95), numbers

    return max(_SEPARATORS, key=merit)


def number(cell: str, mark: str) -> float | None:
    """The value with this decimal mark, and the other mark or a space between thousands."""
    cell = _NEGATIVE.sub(r"-\1\2", cell.translate(_SPACES).strip())
    if not _NUMBERS[mark].fullmatch(cell):
        return _TRUTHS.get(cell.lower())
    try:
        return float(re.sub(r"[ .]" if mark == "," else "[ ,]", "", cell).replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    plain = cell.isascii() and cell.removeprefix("-").replace(".", "", 1).isdecimal()
    return plain or any(number(cell, mark) is not None for mark in ".,")


def find_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some number can be read with only one of them."""
    votes: collections.Counter[str] = collections.Counter()
    for cell in cells:
        if "." in cell or "," in cell:
            fits = [mark for mark in ".," if number(cell, mark) is not None]
            votes.update(fits if len(fits) == 1 else ())
            if votes.total() > 100:
                break
    return votes.most_common(1)[0][0] if votes else None
