"""CSV files as spreadsheets and programs save them."""

import dataclasses
import io
import itertools
import re
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._core.messages import InputError, note
from ..labels import is_missing
from ..limits import MOST_PER_EXAMPLE, check_size
from ..schema import Schema, TableOptions
from . import cells, dialect, suspects, workbook
from .dialect import Row
from .grid import Grid, Words, distinct, folded, matches
from .layout import LABEL_NAMES, SAMPLE_LINES, Layout, find_layout

_SAMPLE_CHARACTERS = 2**22
_TYPED_ROWS = 500
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_OTHER_FORMATS = {
    "ARFF": (r"(?im)^\s*@attribute\s", "pandas.DataFrame(scipy.io.arff.loadarff(path)[0])"),
    "JSON": (r'\A\s*\[?\s*\{\s*"[^"]*"\s*:', "pandas.read_json"),
    "LIBSVM": (
        r"(?m)^[+-]?[\d.,]+( +(qid|\d+):[-+\d.eE]+)+\s*\Z",
        "sklearn.datasets.load_svmlight_file",
    ),
}


def read(path: Path, options: TableOptions, like: Schema | None = None) -> Grid:
    """`like` is the training file's schema, if this is its test file or new data."""
    if path.suffix.lower() in workbook.SUFFIXES:
        text, separator = workbook.text(path, options.sheet), ","
    else:
        text, separator = dialect.text(path, options.encoding), options.separator or ""
    sample = _sample(text, path)
    separator = separator or dialect.find_separator(sample, path)
    seen = list(dialect.rows(sample, separator, path))
    widths = [len(row) for _, row in seen] or [0]
    if max(widths) > MOST_PER_EXAMPLE + len(options.ignore) + 2:  # Beside a label and an index.
        check_size(path, (1, max(widths)))
    layout = find_layout(seen, options, like, path)
    if skipped := sum(line < layout.first for line, _ in seen) - bool(layout.header):
        note(f"{path}: skipping {skipped} line{'s' * (skipped > 1)} of titles above the table.")
    seen = [row for row in seen if row[0] >= layout.first][:_TYPED_ROWS]
    na = like.na if like and options.na is None else options.na
    numeric = _numeric(layout, seen, options, like, na)
    unused = {*map(folded, [options.label or "\0", *options.ignore])}
    telling = numeric or [i for i, name in enumerate(layout.names) if folded(name) not in unused]
    shown = (row[i] for _, row in seen for i in telling if i < len(row))
    mark = options.decimal or dialect.find_mark(shown)
    if like and not mark and separator == like.separator:
        mark = like.decimal

    header = layout.first - 1 if layout.header else None
    grid = Grid(str(path), {}, bool(header), None, "line", separator, mark, header)
    data, typed = cells.unpadded(text, separator), {*numeric}
    del text, sample, seen, shown
    parts: dict[str, list[Any]] = {name: [] for name in distinct(layout.names)}
    places, width = [], statistics.mode(widths[::-1])
    try:
        for block, lines, filled in cells.split(data, separator, layout, width, path):
            places.append(np.stack([lines, filled], dtype=np.int32))
            for i, (name, column) in enumerate(zip(parts, block.columns, strict=True)):
                part = _numbers(column, name, lines, grid, na) if i in typed else column
                parts[name].append(part)
    except pa.ArrowInvalid as error:
        raise dialect.unclosed(path, error) from None
    lines, filled = np.concatenate(places, axis=1)
    if not filled.any():
        raise InputError(f"{path} has a header and no rows.")
    kept = filled > 0
    if options.empty_rows:  # A blank line is still no row.
        ends = np.flatnonzero(np.frombuffer(data + b"\n", np.uint8) == ord("\n"))
        kept |= (np.diff(ends, prepend=-1)[lines - 1] > 1) & (lines < lines[kept][-1])
    del data
    for i, name in enumerate([*parts]):
        own = parts.pop(name)
        grid.columns[name] = (np.concatenate(own) if i in typed else _words(own))[kept]
    return dataclasses.replace(grid, lines=lines[kept])


def _sample(text: str, path: Path) -> list[str]:
    end = text.find("\n", _SAMPLE_CHARACTERS) + 1 or len(text)
    sample = [*itertools.islice(io.StringIO(text[:end]), SAMPLE_LINES)]
    if not (start := "".join(sample)).strip():
        raise InputError(f"{path} is empty.")
    for name, (sign, reader) in _OTHER_FORMATS.items():
        if re.search(sign, start):
            raise InputError(
                f"{path} is in the {name} format, which is not read. Load it with {reader}, and "
                "save it as CSV or .npz."
            )
    return sample


def _numeric(
    layout: Layout,
    rows: list[Row],
    options: TableOptions,
    like: Schema | None,
    na: tuple[str, ...] | None,
) -> list[int]:
    """The columns that can be stored as numbers at once. The rest keep their text."""
    asked = [*LABEL_NAMES, options.label or "\0", *options.categorical, *options.ignore]
    asked += [like.label or "\0", *like.categories, *like.left_out] if like else []
    as_text = {*map(folded, asked)}

    def fits(i: int) -> bool:
        known = {row[i] for _, row in rows if i < len(row) and not is_missing(row[i], na)}
        return bool(known) and all(map(dialect.is_number, known))

    if like:  # New data may have an identifier that the training data lacked.
        unused = (name for name in layout.names if not matches(like.features, name))
        as_text |= {folded(name) for name in unused if suspects.is_called_an_id(name)}
    return [i for i, name in enumerate(layout.names) if folded(name) not in as_text and fits(i)]


def _words(parts: list[Any]) -> Words:
    column = pa.concat_arrays([each.combine_chunks().cast(pa.large_string()) for each in parts])
    coded = pc.utf8_normalize(column, "NFC").dictionary_encode()
    return Words(coded.dictionary.to_pylist(), coded.indices.to_numpy())


def _numbers(column: Any, name: str, lines: np.ndarray, grid: Grid, na: Any) -> np.ndarray:
    """Plain numbers are converted at once. The others may be missing, or have other marks."""
    point = grid.decimal != "," and not (grid.decimal is None and grid.separator == ";")
    plain = pc.match_substring_regex(column, _PLAIN if point else r"^[+-]?\d+$")
    values = pc.if_else(plain, column, "nan").cast(pa.float64()).to_numpy().copy()
    if len(rest := np.flatnonzero(~(np.abs(values) < 1e38))):
        others: Any = {name: _words([column.take(rest)])}
        grid = dataclasses.replace(grid, columns=others, lines=lines[rest])
        values[rest] = grid.numbers(name, na)
    return values
