"""Where a table's header and first example are."""

import collections
import dataclasses
import functools
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.messages import InputError, flag
from ..labels import is_missing
from ..schema import Schema, TableOptions
from . import dialect
from .dialect import Row
from .grid import folded

SAMPLE_LINES = 5000
LABEL_NAMES = ("label", "labels", "class", "target")

_TAIL = 12  # Rows that show the table's shape. They are the last, since any titles come first.


@dataclasses.dataclass(frozen=True)
class Layout:
    """`header` is None if the file has none. `first` is the line of the first example."""

    header: list[str] | None
    names: list[str]
    first: int


def find_layout(rows: list[Row], options: TableOptions, like: Schema | None, path: Path) -> Layout:
    """The guess, unless the user has said whether there is a header, or where."""
    line: Any = options.header
    if line is None or isinstance(line, bool):
        if not rows:
            raise InputError(f"{path} is empty.")
        asked = [options.label or "", *options.ignore, *options.keep]
        asked += [*options.immutable, *options.categorical, *(like.features if like else ())]
        guess = _Body(rows, {folded(n) for n in asked if n and not dialect.is_number(n)}).layout()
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


class _Body:
    """What the last rows look like, and so which of the first are examples too."""

    def __init__(self, rows: list[Row], asked: set[str]) -> None:
        self.rows, self.asked = rows, asked
        every = [cells for _, cells in rows]
        tail = ([cells for cells in every if cells[0][:1] != "#"] or every)[-_TAIL:]
        length = statistics.mode(len(cells) for cells in tail[::-1])
        self.alike = [cells for cells in every if len(cells) == length]
        self.later = self.alike[len(self.alike) // 2 :][-_TAIL:]
        self.width = max(map(used, self.later))
        self.filled = [i for i in range(self.width) if any(cells[i] for cells in self.later)]
        self.numeric = [i for i in self.filled if self._has_numbers(i)]
        worded = {*self.filled} - {*self.numeric}
        self.counts = {i: collections.Counter(cells[i] for cells in self.alike) for i in worded}

    def _has_numbers(self, i: int) -> bool:
        cells = [cells[i] for cells in self.later if not is_missing(cells[i])]
        return 2 * sum(map(dialect.is_number, cells)) >= max(len(cells), 1)

    def _numbers(self, cells: list[str]) -> int:
        return sum(dialect.is_number(cells[i]) for i in self.numeric if i < len(cells))

    def _recurs(self, cells: list[str]) -> bool:
        """Whether one of its words is that of other rows too. A header may be repeated whole."""
        copies = self.alike.count(cells) if self.numeric and not self._numbers(cells) else 1
        own = (count[cells[i]] for i, count in self.counts.items() if "".join(cells[i : i + 1]))
        return any(count > max(copies, 1) for count in own)

    def _is_named(self, cells: list[str]) -> bool:
        """A class may be called "target" too, but then other rows have it."""
        ends = {folded(cells[0]), folded(cells[-1])}
        named = {*map(folded, cells)} & self.asked or ends & {*LABEL_NAMES}
        example = self._numbers(cells) and self._recurs(cells)
        return bool(named) and self._is_full(cells) and not example

    def _is_full(self, cells: list[str]) -> bool:
        # R writes no name above its row names, and Pandas a blank one.
        enough = sum(map(bool, cells)) >= max(len(self.filled) - 1, 1)
        return enough and len(cells) >= self.width - 1 and cells[0][:4] != "sep="

    def _may_be_example(self, cells: list[str]) -> bool:
        if not self.numeric:
            return used(cells) == self.width and len(self.rows) > 1
        if (
            len(cells) == len(self.later[0])
            and self._recurs(cells)
            and all(is_missing(cells[i]) for i in self.numeric)
        ):
            # A padded title has only its first cell.
            return len(self.counts) > 1 or 0 in self.numeric
        gaps = sum(is_missing(cells[i]) for i in self.numeric if i < len(cells))
        fit = self._numbers(cells) + gaps
        lone = sum(map(bool, cells)) <= (len(self.filled) > 1)  # Such as a year, as a title.
        comment = cells[0][:1] == "#" and 0 in self.numeric
        return bool(self._numbers(cells)) and 2 * fit > len(self.numeric) and not (lone or comment)

    def _is_example(self, cells: list[str]) -> bool:
        """Unlike a setting above the table, such as "rate,44100"."""
        if not (self._may_be_example(cells) and len(cells) == len(self.later[0])):
            return False
        typed = all(dialect.is_number(cells[i]) or is_missing(cells[i]) for i in self.numeric)
        return typed and (not self._has_classes or self._recurs(cells))

    @functools.cached_property
    def _has_classes(self) -> bool:
        return any(count[cells[i]] > 1 for i, count in self.counts.items() for cells in self.later)

    def _names_columns(self, cells: list[str]) -> bool:
        """Numbers that rise or fall along the row and are unlike those below, as wavelengths do."""
        given = [cell for cell in cells if cell]
        if (counted := given == [*map(str, range(len(given)))]) and len(given) > 2:
            return True
        table = [cells, *(row for row in self.later if row is not cells)]
        small = len(table) < 6 or len(self.numeric) < 2
        if small or len(cells) < self.width or self._recurs(cells):
            return False
        values = np.array([[_value(row[i]) for i in self.numeric] for row in table])
        own, below, steps = values[0], values[1:], np.diff(values[0])
        if not ((steps > 0).all() or (steps < 0).all()):
            return False
        low, high = np.fmin.reduce(below), np.fmax.reduce(below)
        # In a wide range of values, chance seldom makes equal steps or a run of years.
        years = (np.abs(steps) == 1).all() and 1800 < own[0] < 2200
        rare = (high - low > 100).all() and not (np.diff(below) == steps[None]).all(axis=1).any()
        if rare and (years or (len(own) > 2 and not np.ptp(steps))):
            return True
        whole = (own % 1 == 0).all() and np.mean(below % 1 > 0) > 0.8
        far = ((own > high + (high - low)) | (own < low - (high - low))).all()
        rising = np.mean(np.sign(np.diff(below)) == np.sign(steps)[None]) > 0.95
        even = len(own) > 2 and np.ptp(steps) <= 0.1 * np.abs(steps).max()
        return bool((counted or years or even or len(own) > 4) and (whole or (far and not rising)))

    def layout(self) -> Layout:
        rows, last = self.rows, len(self.rows) - 1
        start = next((k for k, (_, cells) in enumerate(rows) if self._is_example(cells)), last + 1)
        wordy = [
            row
            for row in rows[:start]
            if self._is_full(row[1])
            and not self._numbers(row[1])
            and not self._recurs(row[1])
            and not all(is_missing(row[1][i]) for i in range(len(row[1])))
        ]
        widest = max((sum(map(bool, cells)) for _, cells in wordy), default=0)
        wordy = [row for row in wordy if sum(map(bool, row[1])) == widest]
        if widest == 1 < len(self.filled) and wordy[-1][1][0]:
            wordy = []
        named = [row for row in rows[: start + 1] if self._is_named(row[1])]
        if self.numeric and not named:  # Settings above it may have looked like examples.
            below = (row for row in rows[start:] if not self._numbers(row[1]))
            headers = [row for row in below if self._is_named(row[1]) and not self._recurs(row[1])]
            named = headers[:1]
        # A row of numbers under a header of words is an example, whatever its class is called.
        named = [row for row in named if not self._numbers(row[1])] or named * (not wordy)
        fullest = max((sum(map(bool, cells)) for _, cells in named), default=0)
        named = [row for row in named if sum(map(bool, row[1])) == fullest >= widest]
        if headers := named or wordy:
            first_copy = next(row for row in headers if row[1] == headers[-1][1])
            return _with_header(*(first_copy if self.numeric else headers[0]), self.width)
        if start <= last and self._names_columns(rows[start][1]):
            return _with_header(*rows[start], self.width)
        line, cells = next((row for row in rows if self._may_be_example(row[1])), rows[last])
        if self._names_columns(cells):
            return _with_header(line, cells, self.width)
        return Layout(None, [str(i + 1) for i in range(self.width)], line)


def _value(cell: str) -> float:
    found = (dialect.number(cell, mark) for mark in ".,")
    return next((value for value in found if value is not None), np.nan)


def _with_header(line: int, header: list[str], width: int) -> Layout:
    names = [header[0].lstrip("#").strip(), *header[1:]]
    names = names[1:] if header[0] == "#" and len(header) > width else names
    names = [""] * (width - len(names)) + names
    return Layout(header, names[: max(width, used(names) if any(names) else 1)], line + 1)
