"""Where a table's header and first example are."""

import collections
import dataclasses
import statistics
import unicodedata
from pathlib import Path

from .._messages import InputError, flag
from . import dialect
from .dialect import Row
from .labels import is_missing
from .schema import TableOptions

SAMPLE_LINES = 500
LABEL_NAMES = ("label", "labels", "class", "target")


@dataclasses.dataclass(frozen=True)
class Layout:
    """`header` is None if the file has none. `first` is the line of the first example."""

    header: list[str] | None
    names: list[str]
    first: int


def find_layout(rows: list[Row], options: TableOptions, path: Path) -> Layout:
    """The guess, unless the user has said whether there is a header, or where."""
    line = options.header
    if line is None or isinstance(line, bool):
        guess = _guess(rows, options.label, path)
        if line is None or line == bool(guess.header):
            return guess
        if not line:
            return Layout(None, [str(i + 1) for i in range(len(guess.names))], guess.first - 1)
        line = guess.first
    if (header := dict(rows).get(line)) is None:
        raise InputError(
            f"{path} has nothing on line {line}, or it is past line {SAMPLE_LINES}. Give "
            f"{flag('header')} the header's line, counted from 1."
        )
    below = [used(cells) for number, cells in rows if number > line]
    return _with_header(line, header, statistics.mode(below or [1]))


def used(cells: list[str]) -> int:
    return max(i for i, cell in enumerate(cells) if cell) + 1


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def _guess(rows: list[Row], label: str | None, path: Path) -> Layout:
    """Passes over titles and comments to the header, or else to the first example."""
    if not rows:
        raise InputError(f"{path} is empty.")
    width = collections.Counter(used(cells) for _, cells in rows[::-1]).most_common(1)[0][0]
    full = [cells for _, cells in rows if used(cells) == width]
    later = full[len(full) // 2 :][:20]
    filled = [i for i in range(width) if any(cells[i] for cells in later)]
    numeric = [i for i in filled if 2 * sum(dialect.is_number(c[i]) for c in later) >= len(later)]

    def is_example(cells: list[str]) -> bool:
        values = [cells[i] for i in numeric if i < len(cells)]
        fit = sum(dialect.is_number(cell) or is_missing(cell) for cell in values)
        named = label and not label.isdecimal() and folded(label) in map(folded, cells)
        named = named or any(folded(cell) in LABEL_NAMES for cell in cells[-1:] + cells[:1])
        # Pandas numbers the columns of an unnamed frame.
        given = [cell for cell in cells if cell]
        counted = len(given) > 2 and given == [*map(str, range(len(given)))]
        some = any(map(dialect.is_number, values)) and 2 * fit > len(numeric)
        some = some and len(given) > (len(filled) > 1)  # A lone number is a title, such as a year.
        return some and not (named or counted) and not (cells[0][:1] == "#" and 0 in numeric)

    start = next((k for k, (_, cells) in enumerate(rows) if is_example(cells)), None)
    if start is None:
        raise InputError(
            f"{path} has no rows of numbers. Give a CSV file with an example in each row, and "
            "turn any text but the labels into numbers."
        )
    # R writes no name above its row names, and Pandas a blank one.
    headers = [row for row in rows[:start] if sum(map(bool, row[1])) >= max(len(filled) - 1, 1)]
    headers = [row for row in headers if len(row[1]) >= width - 1 and row[1][0][:4] != "sep="]
    widest = max((sum(map(bool, cells)) for _, cells in headers), default=0)
    headers = [row for row in headers if sum(map(bool, row[1])) == widest]
    if not headers or (widest == 1 < len(filled) and headers[-1][1][0]):
        return Layout(None, [str(i + 1) for i in range(width)], rows[start][0])
    wanted = (folded(label),) if label else LABEL_NAMES
    holding = [row for row in headers if any(folded(cell) in wanted for cell in row[1])]
    return _with_header(*(holding or headers)[-1 if width <= 2 else 0], width)


def _with_header(line: int, header: list[str], width: int) -> Layout:
    names = [header[0].lstrip("#").strip(), *header[1:]]
    names = names[1:] if header[0] == "#" and len(header) > width else names
    names = [""] * (width - len(names)) + names
    return Layout(header, names[: max(width, used(names))], line + 1)
