"""What in a user's data would make a figure say nothing about new data."""

import re

import numpy as np

from .._messages import InputError, flag
from .grid import Grid, Words, folded
from .schema import IGNORED, Schema

_INDEX = re.compile(
    r"|#|unnamed: ?\d+|\.\.\.1|__index_level_\d+__|index|idx|id|row ?(id|names?)?|nr?o?\."
)
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)([\W_]|$))|[a-z](Id|ID)$")
_SUMMARY = re.compile(
    r"((grand |sub.?)?totals?|sum|average|avg|mean|median|st\.? ?d(ev)?|summe|gesamt|mittelwert"
    r"|durchschnitt|moyenne|promedio)\W?",
    re.IGNORECASE,
)
_LEAST_TO_COUNT = 20
_CLOCK = 1e9  # Larger numbers that count are likelier to be seconds than rows.


def names_rows(name: str | None, column: np.ndarray | Words, first: bool) -> str | None:
    """Why the column is no feature, if that is beyond much doubt."""
    count, worded = len(column), isinstance(column, Words)
    values = column.index if isinstance(column, Words) else column
    whole = bool((values % 1 == 0).all())
    indexed = name is not None and _INDEX.fullmatch(folded(name))
    if not (whole or (indexed and first)):
        return None
    different = np.unique(values)
    if 2 * len(different) > count and (indexed or _ID.search(name or "")):
        return "names the rows"
    if worded:
        many = 2 * len(different) > count >= _LEAST_TO_COUNT or len(different) == count > 4
        return "is text that differs from row to row" if many else None
    counts = len(different) == count >= _LEAST_TO_COUNT and np.ptp(different) < 2 * count
    return "only counts the rows" if counts and 0 <= different[0] < _CLOCK else None


def refuse_summaries(grid: Grid, label: str | None) -> None:
    """A word that only one row near an end has, on a row that is so named or sums the others."""
    count = len(grid)
    worded = {name: c for name, c in grid.columns.items() if isinstance(c, Words)}
    numeric = [c for c in grid.columns.values() if not isinstance(c, Words)][:20]
    for name, column in worded.items() if count > 3 else ():
        counts = column.counts
        for row in sorted({0, 1, *range(count - 3, count)}):
            if counts[column.index[row]] > 1:
                continue
            named = _SUMMARY.fullmatch(column.texts[column.index[row]])
            if named or (name == label and count > 9 and numeric and _sums_up(numeric, row)):
                raise InputError(
                    f"{grid.place}, {grid.line(row)}, looks like a row of totals or averages. "
                    "Delete it, or if it is an example, move it among the others."
                )


def _sums_up(columns: list[np.ndarray], row: int) -> bool:
    others = [np.delete(column, row).astype(np.float64) for column in columns]
    return any(
        all(
            abs(how(o) - c[row]) <= 0.01 * np.nanstd(o)
            for o, c in zip(others, columns, strict=True)
        )
        for how in (np.nansum, np.nanmean)
    )


def caveats(grid: Grid, schema: Schema) -> list[str]:
    """What a reader of the figures should know about the columns."""
    found = [
        f"{f'The column {name!r}' if name else 'An unnamed column'} was left out, since it {why}."
        for name, why in schema.left_out.items()
        if why not in (IGNORED, "is empty")
    ]
    for name in schema.features:
        if name in schema.categories:
            continue
        values = grid.numbers(name, schema.na)
        if len(schema.features) > 1 and (sign := _may_name_rows(name, values)):
            found.append(
                f"The column {name!r} {sign}. If it names the row, or says when the row was made, "
                f"it can give the label away: leave it out with {flag('ignore')}."
            )
        if (row := _outlier(values)) is not None:
            found.append(
                f"The value {values[row]:g} at {grid.line(row)} of column {name!r} is so far out "
                "that it sets that column's standard deviation, and so any radius in sd."
            )
    return (
        found if len(found) <= 8 else [*found[:8], f"So it is with {len(found) - 8} more columns."]
    )


def copies_of_labels(grid: Grid, schema: Schema, label: str) -> list[str]:
    some = grid.only(np.arange(0, len(grid), -(-len(grid) // 2000)))
    classes = some.words(label)

    def same(name: str) -> bool:
        column = some.columns[name]
        values = column.index if isinstance(column, Words) else column
        pairs = np.unique(np.column_stack([values, classes.index]), axis=0)
        return len(np.unique(values)) == len(classes.texts) == len(pairs)

    enough = len(some) >= _LEAST_TO_COUNT and 1 < len(schema.features) <= 1000
    return [
        f"The column {name!r} has one value for each class, so it gives the label away. If it is a "
        f"copy of the labels, leave it out with {flag('ignore')}."
        for name in (filter(same, schema.features) if enough else ())
    ]


def _may_name_rows(name: str, values: np.ndarray) -> str | None:
    if len(values) < _LEAST_TO_COUNT:
        return None
    steps, whole = np.diff(values), (values % 1 == 0).all()
    if (steps > 0).all() or (steps < 0).all():
        return "only rises or only falls from row to row"
    if whole and _ID.search(name) and len(np.unique(values)) > 10:
        return "is named like an identifier"
    # Numbers drawn at random from so narrow a range would all but surely repeat.
    if whole and np.ptp(values) < len(values) ** 2 / 10 and len(np.unique(values)) == len(values):
        return "has another whole number in every row"
    return None


def _outlier(values: np.ndarray) -> int | None:
    if np.isnan(values).all() or len(values) < _LEAST_TO_COUNT:
        return None
    distances = np.nan_to_num(np.abs(values - np.nanmedian(values)))
    rest = np.partition(distances, keep := len(values) - max(len(values) // 50, 1))[:keep]
    usual, whole = (np.sqrt(np.mean(each**2)) for each in (rest, distances))
    return int(distances.argmax()) if 0 < 5 * usual < whole else None
