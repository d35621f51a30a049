"""Splitting a table's text into columns of cells, which pyarrow does."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._core.messages import InputError, flag
from . import dialect
from .layout import Layout, used

_LONGEST_ROW = 2**24


def split(
    text: str, separator: str, layout: Layout, width: int, empty_rows: bool, path: Path
) -> tuple[pa.Table, np.ndarray]:
    """The examples' cells, and the line that each one ends on. Most rows have `width` cells."""
    data, width = _unpadded(text, separator).encode(), max(width, len(layout.names))
    names, uneven = [*map(str, range(width))], []
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(False, _LONGEST_ROW, column_names=names),
            pyarrow.csv.ParseOptions(
                separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: uneven.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise dialect.unclosed(path, error) from None

    # Rows of another width, such as titles and comments, go back in their places.
    places = np.array([row.number - 1 for row in uneven], int)
    others = [next(dialect.rows([row.text], separator, path), (0, [""]))[1] for row in uneven]
    fitted = [dict(zip(names, cells + [""] * width, strict=False)) for cells in others]
    regular = np.delete(np.arange(len(table) + len(others)), places)
    if others:
        table = pa.concat_tables([table, pa.Table.from_pylist(fitted, table.schema)])
        table = table.take(np.argsort(np.concatenate([regular, places])))
    breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
    breaks[places] = [row.text.count("\n") for row in uneven]  # type: ignore[index]
    lines = np.cumsum(breaks + 1)
    for row in np.flatnonzero(breaks):
        if _holds_rows([column[row].as_py() for column in table.columns], separator):
            raise dialect.unclosed(f"{path}, line {lines[row] - breaks[row]},", "it runs over rows")  # type: ignore[index]

    table = pa.table([*map(pc.utf8_trim_whitespace, table.columns)], names)
    filled = ~_rows_equal(table, [])
    kept = filled.copy()
    if empty_rows:  # So that outputs stay in line with their inputs. A blank line is no row.
        sizes = np.diff(np.flatnonzero(np.frombuffer(data + b"\n", np.uint8) == 10), prepend=-1)
        kept |= (sizes[lines - 1] > 1) & (lines < lines[filled].max(initial=0))
    kept &= lines >= layout.first
    kept &= ~_rows_equal(table, layout.header) if layout.header else True
    whole = dict.fromkeys(
        np.flatnonzero(~_rows_equal(table.select(names[len(layout.names) :]), []))
    )
    for row, cells in sorted((whole | dict(zip(places, others, strict=True))).items()):
        cells = cells or [column[row].as_py() for column in table.columns]
        if not any(cells) or (cells[0].startswith("#") and len(cells) < len(layout.names)):
            kept[row] = False
        elif lines[row] >= layout.first and cells != layout.header:
            _check_width(cells, layout, f"{path}, line {lines[row]},")
    if not kept.any():
        raise InputError(f"{path} has a header and no rows.")
    return table.select(names[: len(layout.names)]).filter(kept), lines[kept]


def _unpadded(text: str, separator: str) -> str:
    """Without the spaces that align columns, or that would hide an opening quote."""
    if separator == " ":
        return re.sub(r'(?m)("[^"\n]*")|^[ \t]+|[ \t]+$|( ) +', r"\1\2", text)
    if separator == "\t" or ' "' not in text:
        return text
    return re.sub(rf'(?m)(?:^|(?<={re.escape(separator)})) *("(?:[^"]|"")*+")', r"\1", text)


def _rows_equal(table: pa.Table, cells: list[str]) -> Any:
    """Which rows have these cells, and after them none."""
    pairs = zip(table.columns, cells + [""] * table.num_columns, strict=False)
    equal = (pc.equal(column, cell).to_numpy() for column, cell in pairs)
    return functools.reduce(np.logical_and, equal, np.ones(len(table), bool))


def _holds_rows(cells: list[str], separator: str) -> bool:
    for line in (line for cell in cells for line in cell.splitlines()[1:]):
        parts, count = line.split(separator), used(cells) if any(cells) else 0
        if len(parts) >= max(count, 2) and (
            len(parts) == len(cells) > 2 or any(map(dialect.is_number, parts))
        ):
            return True
    return False


def _check_width(cells: list[str], layout: Layout, place: str) -> None:
    needed = used(layout.names) if any(layout.names) else 1
    if len(cells) < needed or any(cells[len(layout.names) :]):
        raise InputError(
            f"{place} has {used(cells)} values where the other rows have {len(layout.names)}. "
            "Complete or delete that line. If it is the last, the file may be cut short. If the "
            f"header is below it, give its line as {flag('header')}."
        )
