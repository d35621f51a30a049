"""CSV files as spreadsheets and programs save them."""

import array
import collections
import contextlib
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._messages import InputError, flag, note
from . import dialect, workbook
from .dialect import Row
from .grid import Grid, Words, distinct, folded, parsed
from .labels import is_missing
from .layout import LABEL_NAMES, SAMPLE_LINES, Layout, find_layout, used
from .limits import MOST_PER_EXAMPLE, MOST_VALUES, check_size
from .schema import Schema, TableOptions

_SAMPLE_CHARACTERS = 2**22
_TYPED_ROWS = 500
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
        text, separator = workbook.lines(path, options.sheet), ","
    else:
        text, separator = dialect.lines(path, options.encoding), options.separator or ""
    with contextlib.closing(text) as lines:
        sample = _sample(lines, path)
        separator = separator or dialect.find_separator([*sample], path)
        seen = list(dialect.rows(sample, separator, path))
        width = max((len(cells) for _, cells in seen), default=0)
        if width > MOST_PER_EXAMPLE + len(options.ignore) + 2:  # Beside a label and an index.
            check_size(path, (1, width))
        layout = find_layout(seen, options, like, path)
        if skipped := sum(line < layout.first for line, _ in seen) - bool(layout.header):
            note(f"{path}: skipping {skipped} line{'s' * (skipped > 1)} of titles above the table.")
        seen = [row for row in seen if row[0] >= layout.first][:_TYPED_ROWS]
        na = like.na if like and options.na is None else options.na
        numeric = _numeric(layout, seen, options, like, na)
        mark = options.decimal or dialect.find_mark(
            cells[i]
            for _, cells in seen
            for i in _decimal(layout, numeric, options)
            if i < len(cells)
        )
        if like and not mark and separator == like.separator:
            mark = like.decimal
        del seen
        start = (sample.popleft() for _ in range(len(sample)))
        rows = dialect.rows(itertools.chain(start, lines), separator, path, whole=True)
        rows = _filled(rows, len(layout.names) * options.empty_rows)
        columns, numbers = _read_rows(rows, layout, numeric, mark, separator, na, path)
    header = layout.first - 1 if layout.header else None
    return Grid(str(path), columns, bool(header), numbers, "line", separator, mark, header)


def _sample(lines: Iterator[str], path: Path) -> collections.deque[str]:
    sample: collections.deque[str] = collections.deque()
    length = 0
    for line in lines:
        sample.append(line)
        length += len(line)
        if len(sample) >= SAMPLE_LINES or length > _SAMPLE_CHARACTERS:
            break
    if not (text := "".join(sample)).strip():
        raise InputError(f"{path} is empty.")
    for name, (sign, reader) in _OTHER_FORMATS.items():
        if re.search(sign, text):
            raise InputError(
                f"{path} is in the {name} format, which is not read. Load it with {reader}, and "
                "save it as CSV or .npz."
            )
    return sample


def _filled(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Without rows of empty cells, but for those of this width that another row follows."""
    waiting: list[Row] = []
    for row in rows:
        if any(row[1]):
            yield from (*waiting, row)
            waiting = []
        elif len(row[1]) == width:
            waiting.append(row)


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
        cells = {cells[i] for _, cells in rows if i < len(cells) and not is_missing(cells[i], na)}
        return bool(cells) and all(map(dialect.is_number, cells))

    return [i for i, name in enumerate(layout.names) if folded(name) not in as_text and fits(i)]


def _decimal(layout: Layout, numeric: list[int], options: TableOptions) -> list[int]:
    """The columns whose cells may show the decimal mark."""
    others = {*map(folded, [options.label or "\0", *options.ignore])}
    return numeric or [i for i, name in enumerate(layout.names) if folded(name) not in others]


def _read_rows(
    rows: Iterator[Row],
    layout: Layout,
    numeric: list[int],
    mark: str | None,
    separator: str,
    na: tuple[str, ...] | None,
    path: Path,
) -> tuple[dict[str, np.ndarray | Words], np.ndarray]:
    values, lines, names = array.array("d"), array.array("i"), distinct(layout.names)
    worded = sorted({*range(len(names))} - {*numeric})
    texts: dict[int, tuple[dict[str, int], array.array[int]]] = {
        i: ({}, array.array("i")) for i in worded
    }
    # Otherwise float() could misread a cell.
    plain = mark != "," and not (mark is None and separator == ";")
    needed = max(i for i, name in enumerate(layout.names) if name) + 1 if any(layout.names) else 1
    for line, cells in rows:
        comment = cells[0].startswith("#") and len(cells) < len(names)
        if line < layout.first or cells == layout.header or comment:
            continue
        if len(cells) < needed or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line}, has {used(cells)} values where the other rows have "
                f"{len(names)}. Complete or delete that line. If it is the last, the file may be "
                f"cut short. If the header is below it, give its line as {flag('header')}."
            )
        cells += [""] * (len(names) - len(cells))
        own, row = [cells[i] for i in numeric], None
        if plain and "_" not in "".join(own):
            with contextlib.suppress(ValueError):
                row = [*map(float, own)]
        if row is None or not math.hypot(*row) < 1e38:
            row = []
            for i, cell in zip(numeric, own, strict=True):
                try:
                    row.append(parsed(cell, mark, separator, na))
                except InputError as error:
                    raise InputError(f"{path}, line {line}, column {names[i]!r}, {error}") from None
        values.extend(row)
        lines.append(line)
        for i, (known, index) in texts.items():
            index.append(known.setdefault(unicodedata.normalize("NFC", cells[i]), len(known)))
        if len(lines) * len(names) > MOST_VALUES:
            check_size(path, (len(lines), len(names)))
    if not lines:
        raise InputError(f"{path} has a header and no rows.")
    block = np.frombuffer(values, np.float64).reshape(len(lines), len(numeric))
    columns: dict[int, np.ndarray | Words] = dict(zip(numeric, block.T, strict=True))
    columns |= {i: Words([*known], np.asarray(index)) for i, (known, index) in texts.items()}
    return {name: columns[i] for i, name in enumerate(names)}, np.asarray(lines)
