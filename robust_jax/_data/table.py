"""CSV files as spreadsheets and programs save them."""

import array
import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._messages import InputError, flag, note
from . import dialect
from .dialect import Row
from .examples import Examples
from .labels import is_missing
from .layout import LABEL_NAMES, SAMPLE_LINES, Layout, find_layout, folded, used
from .limits import MOST_VALUES, check_size
from .schema import IGNORED, Schema, TableOptions

_SAMPLE_CHARACTERS = 2**22
_INDEX_NAMES = re.compile(r"|#|unnamed: ?\d+|\.\.\.1|index|idx|id|row ?(id|names?)?|nr?o?\.")
_TOTALS = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)
_LEAST_TO_COUNT = 20


def read(path: Path, options: TableOptions, like: Schema | None = None) -> Examples:
    """`like` is the training file's schema, if this is its test file."""
    with contextlib.closing(dialect.lines(path, options.encoding)) as lines:
        sample = _sample(lines)
        if not "".join(sample).strip():
            raise InputError(f"{path} is empty.")
        separator = options.separator or dialect.find_separator(sample, path)
        seen = list(dialect.rows(sample, separator, path))
        layout = find_layout(seen, options, path)
        if skipped := sum(line < layout.first for line, _ in seen) - bool(layout.header):
            note(f"{path}: skipping {skipped} line{'s' * (skipped > 1)} of titles above the table.")
        seen = [row for row in seen if row[0] >= layout.first]
        sure, left_out = _settled(layout, options, like, path)
        target, kept = _choose_columns(layout, seen, options.label, sure, left_out, path)
        cells = (cells[i] for _, cells in seen for i in kept if i < len(cells))
        mark = options.decimal or dialect.find_mark(cells)
        rows = dialect.rows(itertools.chain(sample, lines), separator, path)
        x, y = _read_rows(rows, layout, target, kept, mark, separator, path)

    names = [layout.names[i] for i in kept]
    counts = len(x) >= _LEAST_TO_COUNT and x[0, 0] in (0, 1) and (np.diff(x[:, 0]) == 1).all()
    if kept[0] == 0 and len(kept) > 1 and counts and 0 not in sure:
        left_out[0], x, names = "only counts the rows", x[:, 1:], names[1:]
    if (
        like
        and layout.header
        and names != [*like.features]
        and sorted({*names}) == sorted(like.features)
    ):
        x, names = x[:, [names.index(name) for name in like.features]], [*like.features]
    for i in {0, len(names) - 1} if y is None else ():
        if (x[:, i] % 1 == 0).all() and 1 < len(np.unique(x[:, i])) <= min(20, len(x) // 5):
            note(
                f"{path}: column {names[i]!r} is a feature. If it is labels, pass {flag('label')}."
            )
    schema = Schema(
        separator,
        mark,
        layout.first - 1 if layout.header else None,
        None if target is None else layout.names[target],
        tuple(names),
        {layout.names[i]: why for i, why in sorted(left_out.items())},
    )
    note(f"{path}: {schema}")
    return Examples(str(path), x, y, schema.features if layout.header else (), schema)


def _settled(
    layout: Layout, options: TableOptions, like: Schema | None, path: Path
) -> tuple[set[int], dict[int, str]]:
    """The columns that must be features, and those that must not, with the reason."""
    names = layout.names
    sure = {_column(names, name, "keep", path) for name in options.keep if not like}
    left_out = {
        _column(names, name, "ignore", path): IGNORED for name in options.ignore if not like
    }
    if both := sure & left_out.keys():
        raise InputError(f"{flag('keep')} and {flag('ignore')} both name {names[min(both)]!r}.")
    # Without a header, a number names the same column only in a file of the same width.
    if like and (layout.header or {*names} >= {*like.features}):
        sure = {i for i, name in enumerate(names) if name in like.features}
        left_out = {i: like.left_out[n] for i, n in enumerate(names) if n in like.left_out}
    return sure, {i: why for i, why in left_out.items() if i not in sure}


def _sample(lines: Iterator[str]) -> list[str]:
    sample, length = [], 0
    for line in lines:
        sample.append(line)
        length += len(line)
        if len(sample) >= SAMPLE_LINES or length > _SAMPLE_CHARACTERS:
            break
    return sample


def _column(names: list[str], wanted: str, option: str, path: Path) -> int:
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if folded(name) == folded(wanted)]
    if len(found) != 1:
        shown = ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])
        count = f"{len(found)} columns" if found else "no column"
        raise InputError(
            f"{path} has {count} named {wanted!r}. Give {flag(option)} one of: {shown}."
        )
    return found[0]


def _choose_columns(
    layout: Layout,
    rows: list[Row],
    label: str | None,
    sure: set[int],
    left_out: dict[int, str],
    path: Path,
) -> tuple[int | None, list[int]]:
    """The column of the labels, and those of the features. It adds to `left_out`."""
    names = layout.names
    target = None if label is None else _column(names, label, "label", path)
    usual = [
        i
        for i, name in enumerate(names)
        if folded(name) in LABEL_NAMES and i not in {*left_out, *sure}
    ]
    if target is None and usual:
        # As a feature it would hand the labels to an encoder that claims to have none.
        target = usual[0]
    empty = {
        i
        for i, name in enumerate(names)
        if (not name or not layout.header) and not any("".join(c[i : i + 1]) for _, c in rows)
    }
    kept = [i for i in range(len(names)) if i != target and i not in {*left_out, *empty}]
    while layout.header and len(kept) > 1 and _INDEX_NAMES.fullmatch(folded(names[kept[0]])):
        values = [cells[kept[0]] for _, cells in rows if kept[0] < len(cells)]
        if kept[0] in sure or 2 * len(set(values)) <= len(values):
            break
        left_out[kept.pop(0)] = "names the rows"
    if not kept:
        raise InputError(f"{path} has no column left for the features.")
    return target, kept


def _read_rows(
    rows: Iterator[Row],
    layout: Layout,
    target: int | None,
    kept: list[int],
    mark: str | None,
    separator: str,
    path: Path,
) -> tuple[np.ndarray, np.ndarray | None]:
    values, classes, width = array.array("f"), array.array("i"), len(layout.names)
    labels: dict[str, int] = {}
    needed = max(kept[-1], target or 0) + 1
    for line, cells in rows:
        comment = cells[0].startswith("#") and len(cells) < width
        if line < layout.first or cells == layout.header or comment:
            continue
        if len(cells) < needed or any(cells[width:]):
            raise InputError(
                f"{path}, line {line}, has {used(cells)} values where the other rows have "
                f"{width}. Complete or delete that line. If it is the last, the file may be "
                "cut short."
            )
        texts = [cells[i] for i in kept]
        row = None
        unsure = mark is None and separator == ";"
        if mark != "," and not unsure and "_" not in "".join(texts):
            with contextlib.suppress(ValueError):
                row = array.array("f", map(float, texts))
        if row is None or not np.isfinite(row).all():
            places = (f"{path}, line {line}, column {layout.names[i]!r}," for i in kept)
            row = array.array(
                "f", (_value(t, mark, separator, p) for t, p in zip(texts, places, strict=True))
            )
        values += row
        if len(values) > MOST_VALUES:
            check_size(path, (len(values), 1))
        if target is not None:
            if is_missing(cells[target]):
                raise InputError(f"{path}, line {line}, has no label. Give it one, or delete it.")
            classes.append(labels.setdefault(cells[target], len(labels)))
    if not values:
        raise InputError(f"{path} has a header and no rows.")
    if any(_TOTALS.fullmatch(cell) for cell in cells):
        raise InputError(f"{path}, line {line}, looks like a row of totals. Delete it.")
    x = np.frombuffer(values, np.float32).reshape(-1, len(kept))
    return x, None if target is None else np.array(list(labels), object)[np.asarray(classes)]


def _value(cell: str, mark: str | None, separator: str, place: str) -> float:
    # With nothing else to go by, a semicolon between cells means a comma within numbers.
    marks = mark or ("," if separator == ";" and "." not in cell else ".,")
    readings = {dialect.number(cell, each) for each in marks} - {None}
    if len(readings) > 1 and ("," in cell or separator == ";"):
        raise InputError(
            f"{place} has {cell!r}, whose mark may be for decimals or thousands. Give the "
            f"decimal mark as {flag('decimal')}."
        )
    value = dialect.number(cell, ".") if len(readings) > 1 else next(iter(readings), None)
    if value is not None and abs(value) <= float(np.finfo(np.float32).max):
        return value
    if value is not None or is_missing(cell) or cell.lower().lstrip("+-") in ("inf", "infinity"):
        raise InputError(
            f"{place} {f'has {cell!r}' if cell else 'is empty'}, where a finite number is needed. "
            f"Fill it in, delete the line, or leave the column out with {flag('ignore')}."
        )
    raise InputError(
        f"{place} has {cell!r}, which is not a number like the others. Correct it, or if the "
        f"column is no feature, name it with {flag('label')} or {flag('ignore')}."
    )
