"""What in a user's data would make a figure say nothing about new data."""

import re
from collections.abc import Collection

import numpy as np

from ..._core.messages import InputError, flag
from ..schema import IGNORED, Schema
from .grid import Grid, Words, folded

_INDEX = re.compile(
    r"|#|unnamed: ?\d+|\.\.\.1|__index_level_\d+__|index|idx|id|row ?(id|names?)?|nr?o?\."
)
_SAVED_INDEX = re.compile(r"|unnamed: ?0(\.\d+)?|\.\.\.1|__index_level_\d+__|level_\d|row\.?names?")
_GROUP = re.compile(
    r"(patient|subject|participant|session|speaker|user|customer)([\W_]?(no|nr|number))?"
)
_MAYBE_LABEL = re.compile(
    r"y|y[\W_]?(true|train|test)|outcome|diagnosis|response|species|ground.?truth"
    r"|(.*[\W_])?(labels?|target|class)([\W_].*)?"
)
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)([\W_]|$))|[a-z](Id|ID)$")
_SUMMARY = re.compile(
    r"((grand |sub.?)?totals?|sum|average|avg|mean|median|st\.? ?d(ev)?|summe|gesamt|mittelwert"
    r"|durchschnitt|moyenne|promedio)\W?",
    re.IGNORECASE,
)
_LEAST_TO_COUNT = 20
_LEAST_GROUPS = 11
_MISTAKES = 0.02  # A column that tells the label but for this share of rows gives it away.
_CLOCK = 1e9  # Larger numbers that count are likelier to be seconds than rows.
# The reasons for leaving out a column that identifies its rows.
OF_NAMES = "names the rows", "only counts the rows", "is the saved index"


def is_called_an_id(name: str) -> bool:
    return bool(_ID.search(name) or _GROUP.fullmatch(folded(name)))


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


def is_saved_index(name: str, values: np.ndarray | Words, first: bool) -> bool:
    """Whether a tool wrote it beside the data. Joined tables repeat their indices."""
    whole = not isinstance(values, Words) and bool((values % 1 == 0).all())
    if folded(name) in ("index", "idx"):
        return whole
    return bool(_SAVED_INDEX.fullmatch(folded(name))) and (first or bool(name))


def names_groups(name: str, column: np.ndarray | Words) -> bool:
    """Whether it is named like an identifier, and many rows share theirs with others."""
    if not is_called_an_id(name):
        return False
    values = column.index if isinstance(column, Words) else column
    return bool((values % 1 == 0).all()) and _LEAST_GROUPS <= len(np.unique(values)) < len(values)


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
        if (row := _outlier(values)) is not None:
            found.append(
                f"The value {values[row]:g} at {grid.line(row)} of column {name!r} is so far out "
                "that it sets that column's standard deviation, and so any radius in sd."
            )
    rest = f"So it is with {len(found) - 8} more columns."
    return found if len(found) <= 8 else [*found[:8], rest]


def refuse_giveaways(
    grid: Grid, schema: Schema, y: np.ndarray | None, kept: Collection[str]
) -> None:
    """Refuses the features that may hand a model the label, unless the user has `kept` them."""
    if len(schema.features) < 2:
        return
    rows = np.arange(0, len(grid), -(-len(grid) // 2000))
    classes = None if y is None else np.unique_inverse(y[rows]).inverse_indices
    found = {}
    for name in (name for name in schema.features if name not in kept):
        worded = name in schema.categories
        column = grid.words(name).merged() if worded else grid.numbers(name, schema.na)
        values = column.index if isinstance(column, Words) else column
        if classes is None and schema.named and _may_be_labels(name, values, schema):
            found[name] = f"is named like labels (if so, pass {flag('label')})"
        elif classes is not None and _tells(values[rows], classes, worded):
            found[name] = "all but repeats the labels"
        elif schema.named and names_groups(name, column):
            found[name] = "is named like an identifier"
        elif not worded and (sign := _may_name_rows(values)):
            found[name] = sign
    if found:
        said = "; ".join(f"{name!r} {why}" for name, why in [*found.items()][:8])
        raise InputError(
            f"In {grid.place}, the column {said}. Such a column can give the label away. Leave it "
            f"out with {flag('ignore')}, or use {flag('keep')} if new data will have it too."
        )


def _may_be_labels(name: str, values: np.ndarray, schema: Schema) -> bool:
    place = folded(name) == "y" and "x" in map(folded, schema.features) and (values % 1 != 0).any()
    return bool(_MAYBE_LABEL.fullmatch(folded(name))) and not place


def _tells(values: np.ndarray, classes: np.ndarray, worded: bool) -> bool:
    """Whether each of a few values has one class. Numbers count only if they code the classes."""
    different, level = np.unique(values, return_inverse=True)
    count = classes.max() + 1
    if len(values) < _LEAST_TO_COUNT or len(different) > max(len(values) // 5 * worded, count + 1):
        return False
    table = np.zeros((len(different), count), int)
    np.add.at(table, (level, classes), 1)
    wrong, guessing = len(values) - table.max(axis=1).sum(), len(values) - table.sum(axis=0).max()
    return bool(guessing and wrong <= min(_MISTAKES * len(values), guessing / 10))


def _may_name_rows(values: np.ndarray) -> str | None:
    values = values[~np.isnan(values)]
    if len(values) < _LEAST_TO_COUNT:
        return None
    steps, whole = np.diff(values), (values % 1 == 0).all()
    if ((steps >= 0).all() or (steps <= 0).all()) and np.count_nonzero(steps) >= _LEAST_GROUPS:
        return "only rises or only falls from row to row"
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
