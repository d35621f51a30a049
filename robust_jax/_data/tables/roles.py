"""Deciding what each of a table's columns is: the labels, a number, a category, or nothing."""

import re

import numpy as np

from ..._core.messages import InputError, flag
from ..labels import is_missing
from ..schema import IGNORED, READING, Schema, TableOptions
from . import dialect, order, suspects
from .grid import YES_NO, Grid, Words, find_column, folded
from .layout import LABEL_NAMES

_MOST_LEVELS = 1000
_STRAY = 0.2  # Less text than this share of a column is a fault in a column of numbers.
_WITH_A_UNIT = re.compile(r"[$€£¥<>≤≥~]\s?[+-]?[\d.,]+|[+-]?[\d.,]+\s?(%|[^\W\d]{1,3}|[$€£¥]|°\w?)")
# A column is shifted if float32's steps would be more than this share of its range.
_COARSE = 1e-4


def decide(grid: Grid, options: TableOptions) -> Schema:
    def named(option: str) -> list[str]:
        return [find_column(grid.columns, n, option, grid.place) for n in getattr(options, option)]

    sure, forced, fixed = named("keep"), named("categorical"), named("immutable")
    left_out = dict.fromkeys(named("ignore"), IGNORED)
    label = _label(grid, options, {*sure, *forced, *fixed, *left_out})
    for option, names in (("keep", sure), ("categorical", forced), ("immutable", fixed)):
        for name in names:
            if name in left_out or name == label:
                other = flag("label" if name == label else "ignore")
                raise InputError(f"{flag(option)} and {other} both name {name!r}.")
    names = [name for name in grid.columns if name != label and name not in left_out]
    for name in [name for name in names if _is_empty(grid, name, options.na)]:
        names.remove(name)
        if grid.named and not re.fullmatch(r"( \(\d+\))?", name):
            left_out[name] = "is empty"
    current, chosen = options.reading == READING, {*sure, *forced, *fixed}
    if current:
        left_out |= _unfit(grid, [name for name in names if name not in chosen], label)
        names = [name for name in names if name not in left_out]
    worded = {name for name in names if name in forced or _is_text(grid, name, options.na)}
    for name in [*names]:
        if name not in chosen and len(names) > 1:
            column = grid.words(name) if name in worded else grid.numbers(name, options.na)
            why = suspects.names_rows(name if grid.named else None, column, name == names[0])
            if isinstance(column, Words) and len(column.texts) > _MOST_LEVELS:
                why = why or f"has more than {_MOST_LEVELS:,} different texts"
            if why:
                left_out[name] = why
                names.remove(name)
    if not names:
        raise InputError(f"{grid.place} has no column left for the features.")
    texts = {name: grid.words(name) for name in names if name in worded}
    categories = {n: tuple(sorted((c.merged() if current else c).texts)) for n, c in texts.items()}
    fills, shifts, gaps = {}, {}, []
    for name in (name for name in names if name not in worded):
        values = grid.numbers(name, options.na)
        known = values[~np.isnan(values)]
        fills[name] = float(np.quantile(known, 0.5, method="lower"))
        gaps += [name] * (len(known) < len(values))
        if options.shift and (shift := _shift(known, grid, name)):
            shifts[name] = shift
    filling = options.missing in (None, "fill")
    return Schema(
        grid.separator,
        grid.decimal,
        grid.header,
        label,
        tuple(names),
        {name: left_out[name] for name in grid.columns if name in left_out},
        categories,
        tuple(name for name in names if name in fixed and name not in worded),
        fills if filling else {},
        tuple(gaps) if filling else (),
        shifts,
        options.na,
        grid.named,
    )


def _unfit(grid: Grid, names: list[str], label: str | None) -> dict[str, str]:
    """Why some of these columns are never features, whatever their values."""
    first, dated, found = next(iter(grid.columns)), order.dated(grid, label), {}
    for name in names:
        column = grid.columns[name]
        if name in grid.unfit:
            found[name] = grid.unfit[name]
        elif grid.named and suspects.is_saved_index(name, column, name == first):
            found[name] = "names the rows"
        elif name in dated and isinstance(column, Words):
            found[name] = "only dates the rows"
    return found


def _label(grid: Grid, options: TableOptions, taken: set[str]) -> str | None:
    if options.label is not None:
        return find_column(grid.columns, options.label, "label", grid.place)
    # As a feature it would hand the labels to an encoder that claims to have none.
    return next((n for n in grid.columns if folded(n) in LABEL_NAMES and n not in taken), None)


def _is_empty(grid: Grid, name: str, na: tuple[str, ...] | None) -> bool:
    if isinstance(column := grid.columns[name], Words):
        return all(is_missing(text, na) for text in column.texts)
    return bool(np.isnan(grid.numbers(name, na)).all())


def _is_text(grid: Grid, name: str, na: tuple[str, ...] | None) -> bool:
    if not isinstance(column := grid.columns[name], Words):
        return False
    counted = zip(column.texts, column.counts, strict=True)
    known = {text: count for text, count in counted if not is_missing(text, na)}
    if all(text.lower() in YES_NO for text in known):
        return False
    if name in grid.categorical:
        return True
    words = {text: count for text, count in known.items() if not dialect.is_number(text)}
    units = [text for text in words if _WITH_A_UNIT.fullmatch(text)]
    if len(units) > max(10, 0.9 * len(words)):
        row = np.argmax(column.index == column.texts.index(units[0]))
        raise InputError(
            f"{grid.cell(row, name)} has {units[0]!r}, a number with a unit or sign. Remove those, "
            f"or name the column with {flag('categorical')} or {flag('ignore')}."
        )
    few_numbers = len(known) - len(words) <= 10
    many_words = len(words) > 3 or few_numbers  # One word among measurements marks a missing one.
    count = sum(words.values())
    return len(words) == len(known) or (many_words and count > max(_STRAY * sum(known.values()), 1))


def _shift(values: np.ndarray, grid: Grid, name: str) -> float:
    """What to subtract so that float32 holds the column's differences, or 0."""
    low, high = values.min(), values.max()
    top, span = max(abs(low), abs(high)), high - low
    if top >= 2**53 and np.spacing(top) > 1e-6 * span:
        raise InputError(
            f"{grid.place}, column {name!r}, has numbers near {top:.3g} whose differences float64 "
            f"cannot hold. Subtract a constant from them, or give the column to {flag('ignore')}."
        )
    whole = top > 2**24 and top > 8 * span and (values % 1 == 0).all()
    if span and (whole or np.spacing(np.float32(top)) > _COARSE * span):
        unit = 10.0 ** np.floor(np.log10(span))
        return float(f"{np.floor(low / unit) * unit:.15g}")
    return 0.0
