"""CSV files as spreadsheets and programs save them."""

import array
import collections
import contextlib
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import dialect
from .dialect import Row
from .examples import Examples
from .files import note
from .labels import is_missing
from .limits import MOST_VALUES, check_size

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 2**22
_LABEL_NAMES = ("label", "labels", "class", "target")
_INDEX_NAMES = re.compile(r"|#|unnamed: ?\d+|\.\.\.1|index|idx|id|row ?(id|names?)?|nr?o?\.")
_TOTALS = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)
_LEAST_TO_COUNT = 20


@dataclasses.dataclass(frozen=True)
class _Layout:
    """`header` is None if the file has none. `first` is the line of the first example."""

    header: list[str] | None
    names: list[str]
    first: int


def read(path: Path, label: str | None, ignore: tuple[str, ...]) -> Examples:
    with contextlib.closing(dialect.lines(path)) as lines:
        sample = _sample(lines)
        if not "".join(sample).strip():
            raise ValueError(f"{path} is empty.")
        separator = dialect.find_separator(sample, path)
        seen = list(dialect.rows(sample, separator, path))
        layout = _find_layout(seen, label, path)
        if skipped := sum(line < layout.first for line, _ in seen) - bool(layout.header):
            note(f"{path}: skipping {skipped} line{'s' * (skipped > 1)} of titles above the table.")
        seen = [row for row in seen if row[0] >= layout.first]
        target, kept = _choose_columns(layout, seen, label, ignore, path)
        # A guess from the first lines refuses a huge file at once. Reading enforces the limit.
        guess = int(path.stat().st_size / len("".join(sample)) * len(seen) / 2)
        check_size(path, (guess * 2 if guess * len(kept) > MOST_VALUES else 1, len(kept)))
        mark = dialect.find_mark(cells[i] for _, cells in seen for i in kept if i < len(cells))
        rows = dialect.rows(itertools.chain(sample, lines), separator, path)
        x, y = _read_rows(rows, layout, target, kept, mark, separator, path)

    names = [layout.names[i] for i in kept]
    counts = len(x) >= _LEAST_TO_COUNT and x[0, 0] in (0, 1) and (np.diff(x[:, 0]) == 1).all()
    if kept[0] == 0 and len(kept) > 1 and counts:
        note(f"{path}: leaving out the first column, which only counts the rows.")
        x, names = x[:, 1:], names[1:]
    for i in {0, len(names) - 1} if y is None else ():
        if (x[:, i] % 1 == 0).all() and 1 < len(np.unique(x[:, i])) <= min(20, len(x) // 5):
            note(f"{path}: column {names[i]!r} is a feature. If it is labels, pass --label.")
    return Examples(str(path), x, y, tuple(names) if layout.header else ())


def _sample(lines: Iterator[str]) -> list[str]:
    sample, length = [], 0
    for line in lines:
        sample.append(line)
        length += len(line)
        if len(sample) >= _SAMPLE_LINES or length > _SAMPLE_CHARACTERS:
            break
    return sample


def _used(cells: list[str]) -> int:
    return max(i for i, cell in enumerate(cells) if cell) + 1


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def _find_layout(rows: list[Row], label: str | None, path: Path) -> _Layout:
    """Passes over titles and comments to the header, or else to the first example."""
    if not rows:
        raise ValueError(f"{path} is empty.")
    width = collections.Counter(_used(cells) for _, cells in rows[::-1]).most_common(1)[0][0]
    full = [cells for _, cells in rows if _used(cells) == width]
    later = full[len(full) // 2 :][:20]
    filled = [i for i in range(width) if any(cells[i] for cells in later)]
    numeric = [i for i in filled if 2 * sum(dialect.is_number(c[i]) for c in later) >= len(later)]

    def is_example(cells: list[str]) -> bool:
        values = [cells[i] for i in numeric if i < len(cells)]
        fit = sum(dialect.is_number(cell) or is_missing(cell) for cell in values)
        named = label and not label.isdecimal() and _key(label) in map(_key, cells)
        named = named or any(_key(cell) in _LABEL_NAMES for cell in cells[-1:] + cells[:1])
        # Pandas numbers the columns of an unnamed frame.
        given = [cell for cell in cells if cell]
        counted = len(given) > 2 and given == [*map(str, range(len(given)))]
        some = any(map(dialect.is_number, values)) and 2 * fit > len(numeric)
        some = some and len(given) > (len(filled) > 1)  # A lone number is a title, such as a year.
        return some and not (named or counted) and not (cells[0][:1] == "#" and 0 in numeric)

    start = next((k for k, (_, cells) in enumerate(rows) if is_example(cells)), None)
    if start is None:
        raise ValueError(
            f"{path} has no rows of numbers. Give a CSV file with an example in each row, and "
            "turn any text but the labels into numbers."
        )
    # R writes no name above its row names, and Pandas a blank one.
    headers = [row for row in rows[:start] if sum(map(bool, row[1])) >= max(len(filled) - 1, 1)]
    headers = [row for row in headers if len(row[1]) >= width - 1 and row[1][0][:4] != "sep="]
    widest = max((sum(map(bool, cells)) for _, cells in headers), default=0)
    headers = [row for row in headers if sum(map(bool, row[1])) == widest]
    if not headers or (widest == 1 < len(filled) and headers[-1][1][0]):
        return _Layout(None, [str(i + 1) for i in range(width)], rows[start][0])
    wanted = (_key(label),) if label else _LABEL_NAMES
    holding = [row for row in headers if any(_key(cell) in wanted for cell in row[1])]
    line, header = (holding or headers)[-1 if width <= 2 else 0]
    names = [header[0].lstrip("#").strip(), *header[1:]]
    names = names[1:] if header[0] == "#" and len(header) > width else names
    names = [""] * (width - len(names)) + names
    return _Layout(header, names[: max(width, _used(names))], line + 1)


def _column(names: list[str], wanted: str, flag: str, path: Path) -> int:
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if _key(name) == _key(wanted)]
    if len(found) != 1:
        shown = ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])
        count = f"{len(found)} columns" if found else "no column"
        raise ValueError(f"{path} has {count} named {wanted!r}. Give {flag} one of: {shown}.")
    return found[0]


def _choose_columns(
    layout: _Layout, rows: list[Row], label: str | None, ignore: tuple[str, ...], path: Path
) -> tuple[int | None, list[int]]:
    """The column of the labels, and those of the features."""
    names = layout.names
    left_out = {_column(names, name, "--ignore", path) for name in ignore}
    target = None if label is None else _column(names, label, "--label", path)
    usual = [i for i, name in enumerate(names) if _key(name) in _LABEL_NAMES and i not in left_out]
    if target is None and usual:
        # As a feature it would hand the labels to an encoder that claims to have none.
        target = usual[0]
        note(f"{path}: taking the labels from the column {names[target]!r}.")
    empty = {
        i
        for i, name in enumerate(names)
        if (not name or not layout.header) and not any("".join(c[i : i + 1]) for _, c in rows)
    }
    kept = [i for i in range(len(names)) if i != target and i not in left_out | empty]
    while layout.header and len(kept) > 1 and _INDEX_NAMES.fullmatch(_key(names[kept[0]])):
        values = [cells[kept[0]] for _, cells in rows if kept[0] < len(cells)]
        if 2 * len(set(values)) <= len(values):
            break
        note(f"{path}: leaving out column {kept.pop(0) + 1}, which names the rows.")
    if not kept:
        raise ValueError(f"{path} has no column left for the features.")
    return target, kept


def _read_rows(
    rows: Iterator[Row],
    layout: _Layout,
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
            raise ValueError(
                f"{path}, line {line}, has {_used(cells)} values where the other rows have "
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
                raise ValueError(f"{path}, line {line}, has no label. Give it one, or delete it.")
            classes.append(labels.setdefault(cells[target], len(labels)))
    if not values:
        raise ValueError(f"{path} has a header and no rows.")
    if any(_TOTALS.fullmatch(cell) for cell in cells):
        raise ValueError(f"{path}, line {line}, looks like a row of totals. Delete it.")
    x = np.frombuffer(values, np.float32).reshape(-1, len(kept))
    return x, None if target is None else np.array(list(labels), object)[np.asarray(classes)]


def _value(cell: str, mark: str | None, separator: str, place: str) -> float:
    # With nothing else to go by, a semicolon between cells means a comma within numbers.
    marks = mark or ("," if separator == ";" and "." not in cell else ".,")
    readings = {dialect.number(cell, each) for each in marks} - {None}
    if len(readings) > 1 and ("," in cell or separator == ";"):
        raise ValueError(
            f"{place} has {cell!r}, whose mark may be for decimals or thousands. Save the table "
            "with commas between cells, decimal points and no thousands marks."
        )
    value = dialect.number(cell, ".") if len(readings) > 1 else next(iter(readings), None)
    if value is not None and abs(value) <= float(np.finfo(np.float32).max):
        return value
    if value is not None or is_missing(cell) or cell.lower().lstrip("+-") in ("inf", "infinity"):
        raise ValueError(
            f"{place} {f'has {cell!r}' if cell else 'is empty'}, where a finite number is needed. "
            "Fill it in, delete the line, or leave the column out with --ignore."
        )
    raise ValueError(
        f"{place} has {cell!r}, which is not a number like the others. Correct it, or if the "
        "column is no feature, name it with --label or --ignore."
    )
