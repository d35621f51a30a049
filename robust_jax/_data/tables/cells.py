"""Splitting a table's text into columns of cells, which pyarrow does a block at a time."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..._core.messages import InputError, flag
from . import dialect
from .layout import Layout, used

_BLOCK = 2**22  # Bytes, beside what a wide row needs.


def unpadded(text: str, separator: str) -> bytes:
    """Without the spaces that align columns, or that would hide an opening quote."""
    if separator == " ":
        text = re.sub(r'(?m)("[^"\n]*")|^[ \t]+|[ \t]+$|( ) +', r"\1\2", text)
    elif separator != "\t" and ' "' in text:
        text = re.sub(rf'(?m)(?:^|(?<={re.escape(separator)})) *("(?:[^"]|"")*+")', r"\1", text)
    return text.encode()


def _blocks(data: bytes, separator: str, width: int) -> Iterator[tuple[pa.Table, dict[int, str]]]:
    """Rows of this width, and the text of those between them by their places in the block."""
    names, done = [*map(str, range(width))], 0
    waiting: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        waiting[row.number - 1] = row.text
        return "skip"

    parsing: Any = {"newlines_in_values": True, "ignore_empty_lines": False}
    reader = csv.open_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=_BLOCK + 256 * width, column_names=names),
        csv.ParseOptions(delimiter=separator, invalid_row_handler=set_aside, **parsing),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    for block in itertools.chain(map(pa.table, reader), [reader.schema.empty_table()]):
        others: dict[int, str] = {}
        for number in [*waiting]:
            if number - done <= len(block) + len(others):
                others[number - done] = waiting.pop(number)
        done += len(block) + len(others)
        yield block, others


def split(
    data: bytes, separator: str, layout: Layout, width: int, path: Path
) -> Iterator[tuple[pa.Table, np.ndarray, np.ndarray]]:
    """The rows below the header, the line that each ends on, and whether it has any value.

    Most rows have `width` cells. The others, such as titles and comments, are split one by one.
    """
    width, last = max(width, len(layout.names)), 0
    for block, others in _blocks(data, separator, width):
        uneven = {
            k: next(dialect.rows([t], separator, path), (0, []))[1] for k, t in others.items()
        }
        if uneven:
            padded = ((cells + [""] * width)[:width] for cells in uneven.values())
            more = pa.table([*map(list, zip(*padded, strict=True))], schema=block.schema)
            places = np.append(np.delete(np.arange(len(block) + len(more)), [*uneven]), [*uneven])
            block = pa.concat_tables([block, more]).take(np.argsort(places))
        breaks: Any = sum(pc.count_substring(each, "\n").to_numpy() for each in block.columns)
        breaks[[*others]] = [text.count("\n") for text in others.values()]
        lines = last + np.cumsum(breaks + 1)
        last = lines.max(initial=last)
        for row in np.flatnonzero(breaks).tolist():
            if _holds_rows(uneven.get(row) or _cells(block, row), separator):
                place = f"{path}, line {lines[row] - breaks[row]},"
                raise dialect.unclosed(place, "a quote runs over other rows")

        block = pa.table([*map(pc.utf8_trim_whitespace, block.columns)], schema=block.schema)
        kept = lines >= layout.first
        if layout.header:
            kept &= ~_rows_equal(block, layout.header)
        inside, beyond = range(len(layout.names)), range(len(layout.names), width)
        overlong = np.flatnonzero(~_rows_equal(block.select(beyond), [])).tolist()
        for row in sorted({*uneven, *overlong}):
            cells = uneven[row] if row in uneven else _cells(block, row)
            if not cells or (cells[0].startswith("#") and len(cells) < len(inside)):
                kept[row] = False
            elif kept[row]:
                _check_width(cells, layout, f"{path}, line {lines[row]},")
        block = block.select(inside).filter(kept)
        yield block, lines[kept], ~_rows_equal(block, [])


def _cells(block: pa.Table, row: Any) -> list[str]:
    return [column[row].as_py() for column in block.columns]


def _rows_equal(block: pa.Table, cells: list[str]) -> Any:
    """Which rows have these cells, and after them none."""
    pairs = zip(block.columns, cells + [""] * block.num_columns, strict=False)
    equal = (pc.equal(column, cell).to_numpy() for column, cell in pairs)
    return functools.reduce(np.logical_and, equal, np.ones(len(block), bool))


def _holds_rows(cells: list[str], separator: str) -> bool:
    for line in (line for cell in cells for line in cell.splitlines()[1:]):
        parts = line.split(separator)
        rowlike = len(parts) == len(cells) > 2 or any(map(dialect.is_number, parts))
        if len(parts) >= max(len(cells), 2) and rowlike:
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
