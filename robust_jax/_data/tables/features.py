"""From a table's cells to a model's inputs, by a schema."""

import dataclasses
import re

import numpy as np

from ..._core.messages import InputError, flag, listed, note
from ..examples import Examples
from ..labels import as_label, is_missing
from ..limits import check_size
from ..schema import READING, Schema, TableOptions
from . import order, roles, suspects
from .grid import Grid, Words, find_column, folded, matches, spelling
from .layout import LABEL_NAMES


def examples(
    grids: list[Grid],
    options: TableOptions,
    like: Schema | None = None,
    first: bool = True,
    given: np.ndarray | None = None,
) -> list[Examples]:
    """The first table decides the schema for both, unless a trained model has one.

    `given` are its labels, if they are kept apart from it.
    """
    parts = []
    for grid in grids:
        suspects.refuse_summaries(grid, None)  # Before its words can count as a column's.
        schema = like or roles.decide(grid, options)
        if like and first:
            schema = _overruled(like, options)
        grid = _by_name(grid, schema)
        label = options.label or schema.label
        if first and options.label:
            label = find_column(grid.columns, options.label, "label", grid.place)
        known = *schema.features, *schema.left_out
        usual = (n for n in grid.columns if folded(n) in LABEL_NAMES and n not in known)
        label = next(iter(matches(grid.columns, label)) if label else usual, None)
        suspects.refuse_summaries(grid, label)
        rows = len(grid)
        if options.missing == "drop":
            grid = _complete(grid, schema, label)
            same = dataclasses.replace(options, keep=schema.features, ignore=(*schema.left_out,))
            same = dataclasses.replace(same, categorical=(*schema.categories,))
            if like is None:
                schema = dataclasses.replace(roles.decide(grid, same), left_out=schema.left_out)
        if first:
            note(f"{grid.place}: {schema}")
            _hint_at_labels(grid, schema, label)
        y = None if label is None else _labels(grid, label, schema.na)
        caveats = suspects.caveats(grid, schema) if first else []
        if like is None and options.reading == READING:
            kept = [find_column(grid.columns, name, "keep", grid.place) for name in options.keep]
            suspects.refuse_giveaways(grid, schema, y if given is None else given, kept)
        plan = order.plan(grid, schema, label, options.holdout) if first else None
        if dropped := rows - len(grid):
            caveats.append(f"{grid.place}: {dropped:,} rows that lack a value were dropped.")
        x = inputs(grid, schema, caveats)
        if first and schema.gaps:
            note(f"To drop the rows that lack a value, use {flag('missing', 'drop')}.")
        _check_rounding(grid, schema, x, y)
        names = (
            schema.columns if schema.named or len(schema.columns) != len(schema.features) else ()
        )
        parts.append(Examples(grid.place, x, y, names, schema, tuple(caveats), plan=plan))
        like, first = schema, False
    return parts


def _overruled(like: Schema, options: TableOptions) -> Schema:
    """A trained model's inputs are settled, but not which of them an attacker may change."""
    more = (
        find_column(like.features, name, "immutable", "The model") for name in options.immutable
    )
    fixed = {*like.immutable, *more} - {*like.categories}
    return dataclasses.replace(like, immutable=tuple(n for n in like.features if n in fixed))


def _by_name(grid: Grid, schema: Schema) -> Grid:
    """With the schema's own names for its features, all of which it must have."""
    names = [*grid.columns]
    if not schema.named or (not grid.named and grid.unit == "index"):
        whole = sorted(
            {*schema.features, *schema.left_out, *filter(None, [schema.label])}, key=_place
        )
        unlabelled = [name for name in whole if name != schema.label]
        choices = [[*schema.features]] if schema.named else [whole, unlabelled, [*schema.features]]
        names = next((each for each in choices if len(each) == len(names)), names)
        columns = dict(zip(names, grid.columns.values(), strict=True))
        grid = dataclasses.replace(grid, columns=columns)
    found = {
        name: [name] if name in grid.columns else matches(names, name) for name in schema.features
    }
    if lacking := [name for name, own in found.items() if len(own) != 1]:
        raise InputError(
            f"{grid.place} lacks the column{'s' * (len(lacking) > 1)} "
            f"{', '.join(map(repr, lacking[:10]))} of the training data. It has "
            f"{', '.join(names[:20])}. Add what is missing, under the same name."
        )
    renamed = {own[0]: name for name, own in found.items()}
    columns = {renamed.get(name, name): column for name, column in grid.columns.items()}
    return dataclasses.replace(grid, columns=columns)


def _place(name: str) -> int:
    return int(name) if name.isdecimal() else 0


def _absent(column: Words, na: tuple[str, ...] | None) -> np.ndarray:
    """Beside EU and AS, NA is a continent."""
    codes = na is None and all(re.fullmatch(r"([A-Z]{2})?", text) for text in column.texts)
    return np.array([not t if codes else is_missing(t, na) for t in column.texts])[column.index]


def _complete(grid: Grid, schema: Schema, label: str | None) -> Grid:
    lacking = np.zeros(len(grid), bool)
    for name in (*schema.features, *filter(None, [label])):
        worded = name == label or name in schema.categories
        if worded:
            lacking |= _absent(grid.words(name), schema.na)
        else:
            lacking |= np.isnan(grid.numbers(name, schema.na))
    if lacking.all():
        raise InputError(f"Every row of {grid.place} lacks a value. Use {flag('missing', 'fill')}.")
    return grid.only(~lacking)


def _labels(grid: Grid, label: str, na: tuple[str, ...] | None) -> np.ndarray:
    column = grid.words(label)
    if (absent := _absent(column, na)).any():
        text = column.texts[column.index[absent.argmax()]]
        only = f", only {text!r}" if text else ""
        other = f" If {text!r} is a class, give {flag('na')} other words for a missing value."
        raise InputError(
            f"{grid.place}, {grid.line(absent.argmax())}, has no label{only} ({absent.sum():,} "
            f"in all). Give each one, or use {flag('missing', 'drop')}.{other * bool(text)}"
        )
    return np.array(column.texts, object)[column.index]


def _hint_at_labels(grid: Grid, schema: Schema, label: str | None) -> None:
    for name in (
        {schema.features[0], schema.features[-1]} if not label and grid.unit == "line" else ()
    ):
        texts = grid.only(np.arange(0, len(grid), -(-len(grid) // 1000))).words(name).texts
        classes = name in schema.categories or all(isinstance(as_label(t), int) for t in texts)
        if classes and 1 < len(texts) <= min(20, len(grid) // 5):
            note(f"{grid.place}: {name!r} is a feature. If it is labels, pass {flag('label')}.")


def inputs(grid: Grid, schema: Schema, told: list[str] | None = None) -> np.ndarray:
    """Float32 rows. What was filled in or not recognised is added to `told`.

    Without that list, a value may be missing only where one was in training.
    """
    grid = _by_name(grid, schema)
    check_size(grid.place, shape := (len(grid), len(schema.columns)))
    x, at, filled, said = np.zeros(shape, np.float32), 0, {}, []
    for name in schema.features:
        if levels := schema.categories.get(name):
            column = grid.words(name)
            index = np.array([_level(text, levels) for text in column.texts], int)[column.index]
            x[index >= 0, at + index[index >= 0]] = 1
            if (index < 0).any():
                unknown = column.texts[column.index[index.argmin()]]
                said.append(
                    f"In {(index < 0).sum():,} rows of {grid.place}, column {name!r} has a value "
                    f"that training never had, such as {unknown!r}."
                )
            at += len(levels)
            continue
        values = grid.numbers(name, schema.na)
        if (gaps := np.isnan(values)).any():
            filled[name], values[gaps] = gaps, schema.fills.get(name, np.nan)
        x[:, at] = values - schema.shifts.get(name, 0)
        if name in schema.gaps:
            x[:, at + 1] = gaps
        at += 1 + (name in schema.gaps)
    count = sum(gaps.sum() for gaps in filled.values())
    for name, gaps in filled.items():
        if not schema.fills:
            raise InputError(
                f"{grid.cell(gaps.argmax(), name)} has no value, and {count:,} cells in all have "
                f"none. Fill them in, or train with {flag('missing', 'fill')} or drop."
            )
        if told is None and name not in schema.gaps:
            raise InputError(
                f"{grid.cell(gaps.argmax(), name)} has no value, which never happened there in "
                f"training. Fill it in: the median was {schema.fills[name]:g}."
            )
    if filled:
        names = listed(map(repr, filled), 5)
        said.append(f"{grid.place}: the median fills in for missing values ({count:,}) in {names}.")
    if told is None:
        for text in said:
            note(text)
    else:
        told += said
    return x


def _level(text: str, levels: tuple[str, ...]) -> int:
    """Another program may write 3 as 3.0, Paris as PARIS, or a missing value with another word."""
    if text in levels:
        return levels.index(text)
    for i, level in enumerate(levels):
        same = as_label(level) == as_label(text) or spelling(level) == spelling(text)
        if same or (is_missing(level) and is_missing(text)):
            return i
    return -1


def _check_rounding(grid: Grid, schema: Schema, x: np.ndarray, y: np.ndarray | None) -> None:
    """Rows that float32 makes equal would collide at any radius."""
    _, first, group = np.unique(x.view(f"V{x[0].nbytes}")[:, 0], True, True)
    twins = np.flatnonzero(first[group] != np.arange(len(x)))
    twins = twins if y is None else twins[y[twins] != y[first[group[twins]]]]
    for name in (n for n in schema.features if n not in schema.categories) if len(twins) else ():
        values = grid.numbers(name, schema.na)
        gaps = np.nan_to_num(np.abs(values[twins] - values[first[group[twins]]]))
        # Among a million fractions, a few meet by chance.
        if np.mean(gaps > 0) * len(twins) > 1e-3 * len(x):
            row = twins[gaps.argmax()]
            raise InputError(
                f"{grid.cell(row, name)} has {values[row]:.17g}, which float32 cannot tell from "
                f"another row's {values[first[group[row]]]:.17g}. Split the column into a coarse "
                "and a fine part, or round it yourself."
            )
