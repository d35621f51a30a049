"""A table's cells as they were stored, before any column is given a role."""

import collections
import dataclasses
import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..._core.messages import InputError, flag
from ..labels import is_missing
from . import dialect


@dataclasses.dataclass(frozen=True)
class Words:
    """A column of text: the different cells, and which of them each row has."""

    texts: list[str]
    index: np.ndarray

    @classmethod
    def of(cls, cells: Iterable[Any]) -> "Words":
        known: dict[str, int] = {}
        index = [known.setdefault(_text(cell), len(known)) for cell in cells]
        return cls([*known], np.array(index, np.int32))

    def __getitem__(self, rows: np.ndarray) -> "Words":
        used, index = np.unique(self.index[rows], return_inverse=True)
        return Words([self.texts[i] for i in used], index)

    def __len__(self) -> int:
        return len(self.index)

    def merged(self) -> "Words":
        """With the commonest spelling for those that differ only in case and spacing."""
        usual: dict[str, str] = {}
        for _, text in sorted(zip(-self.counts, self.texts, strict=True)):
            usual.setdefault(spelling(text), text)
        places = {plain: i for i, plain in enumerate(usual)}
        index = np.array([places[spelling(text)] for text in self.texts], np.int32)
        return Words([*usual.values()], index[self.index])

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.texts))


def _text(cell: Any) -> str:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell:
        return ""
    whole = isinstance(cell, float | np.floating) and cell.is_integer()
    return unicodedata.normalize("NFC", str(int(cell) if whole else cell)).strip()


@dataclasses.dataclass(frozen=True)
class Grid:
    """A column of numbers has NaN where one is missing. `lines` has each row's place in its file.

    Without a header the columns are named 1, 2, 3 and so on.
    """

    place: str
    columns: dict[str, np.ndarray | Words]
    named: bool = True
    lines: np.ndarray | None = None
    unit: str = "index"
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    categorical: tuple[str, ...] = ()  # By the file's own word.
    unfit: dict[str, str] = dataclasses.field(default_factory=dict)  # Why, by the same.

    @classmethod
    def of(cls, place: str, table: Mapping[Any, Any], named: bool = True) -> "Grid":
        """From anything with `items` of names and columns, such as a DataFrame."""
        pairs = [(str(name).strip(), np.asarray(values)) for name, values in table.items()]
        if len({values.shape for _, values in pairs}) != 1 or pairs[0][1].ndim != 1:
            raise InputError(f"{place} must have columns of one length, with a value in each cell.")
        columns = (v if v.dtype.kind in "biuf" else Words.of(v) for _, v in pairs)
        return cls(place, dict(zip(distinct(n for n, _ in pairs), columns, strict=True)), named)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def line(self, row: Any) -> str:
        return f"{self.unit} {row if self.lines is None else self.lines[row]}"

    def cell(self, row: Any, name: str) -> str:
        return f"{self.place}, {self.line(row)}, column {name!r},"

    def only(self, rows: np.ndarray) -> "Grid":
        lines = np.arange(len(self)) if self.lines is None else self.lines
        columns = {name: column[rows] for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, lines=lines[rows])

    def words(self, name: str) -> Words:
        column = self.columns[name]
        if isinstance(column, Words):
            return column
        values, index = np.unique(column, return_inverse=True)
        return Words([*map(_text, values)], index)

    def numbers(self, name: str, na: tuple[str, ...] | None) -> np.ndarray:
        """In float64, with NaN where a value is missing."""
        column = self.columns[name]
        if isinstance(column, Words):
            values = np.empty(len(column.texts))
            for i, text in enumerate(column.texts):
                try:
                    values[i] = parsed(text, self.decimal, self.separator, na)
                except InputError as error:
                    raise InputError(
                        f"{self.cell(np.argmax(column.index == i), name)} {error}"
                    ) from None
            column = values[column.index]
        values = np.array(column, np.float64)
        values[np.isin(values, _codes(na))] = np.nan
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            raise InputError(
                f"{self.cell(huge.argmax(), name)} has {values[huge][0]:g}, {_TOO_LARGE}"
            )
        return values


_TOO_LARGE = "where a finite float32 is needed. Correct it, or delete that row."
YES_NO = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}


def _codes(na: tuple[str, ...] | None) -> list[float]:
    """A number that marks a missing value, such as -999, does so however it is written."""
    return [code for word in na or () if (code := dialect.number(word, ".")) is not None]


def parsed(cell: str, mark: str | None, separator: str | None, na: tuple[str, ...] | None) -> float:
    """An error's message goes on from the cell's place."""
    if is_missing(cell, na):
        return math.nan
    # With nothing else to go by, a semicolon between cells means a comma within numbers.
    marks = mark or ("," if separator == ";" and "." not in cell else ".,")
    readings = {dialect.number(cell, each) for each in marks} - {None}
    if len(readings) > 1 and ("," in cell or separator == ";"):
        raise InputError(
            f"has {cell!r}, whose mark may be for decimals or thousands. Give the decimal mark as "
            f"{flag('decimal')}."
        )
    value = dialect.number(cell, ".") if len(readings) > 1 else next(iter(readings), None)
    value = YES_NO.get(cell.lower(), value)
    if value is not None and abs(value) <= float(np.finfo(np.float32).max):
        return value
    if value is not None or cell.lower().lstrip("+-") in ("inf", "infinity"):
        raise InputError(f"has {cell!r}, {_TOO_LARGE}")
    raise InputError(
        f"has {cell!r}, which is not a number like the others. Correct it, or give {flag('na')} "
        f"the words for a missing value, {flag('header')} the header's line, or the column's name "
        f"to {flag('categorical')}, {flag('label')} or {flag('ignore')}."
    )


def distinct(names: Iterable[str]) -> list[str]:
    seen: collections.Counter[str] = collections.Counter()
    found = []
    for name in (unicodedata.normalize("NFC", each) for each in names):
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def spelling(text: str) -> str:
    """What a category's spellings share. In a short code, such as Aa and aa, case may count."""
    return folded(text) if len(text) > 2 else text


def matches(names: Iterable[str], wanted: str) -> list[str]:
    """The name itself, or else those that differ from it only in case and spacing."""
    names = [*names]
    return [n for n in names if n == wanted] or [n for n in names if folded(n) == folded(wanted)]


def find_column(names: Iterable[str], wanted: str, option: str, place: object) -> str:
    names = [*names]
    found = matches(names, wanted) + matches(names, f"{wanted} (2)")
    if len(found) != 1:
        shown = ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])
        count = "several columns" if found else "no column"
        raise InputError(
            f"{place} has {count} named {wanted!r}. Give {flag(option)} one of: {shown}."
        )
    return found[0]
