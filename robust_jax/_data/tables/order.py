"""What a table's columns say about its rows: which came later, and which belong together."""

import contextlib
import datetime
import re

import dateutil.parser
import numpy as np

from ..._core.messages import InputError
from ..holdout import Plan
from ..labels import is_missing
from ..schema import Schema
from .grid import Grid, Words, find_column, folded
from .suspects import names_groups

_DATE = re.compile(
    r"\d+[-/.:T ]\d+[-/.:T ]\d|\d[-/:]\d\d|(?i:[a-z]{3}\W+\d+\W+\d|\d\W+[a-z]{3,}\W+\d)"
)
_TIME = re.compile(
    r"(^|[\W_])(t|ts|time|timestamp|date|datetime|epoch|(year|month|week|day|hour|minute|second)s?)"
    r"($|[\W_])|_at$"
)
_SAMPLE, _LEAST_ROWS, _LEAST_MOMENTS = 500, 20, 5
_OUT_OF_ORDER = 0.02  # Of the steps. A log is seldom in perfect order.
_START = datetime.datetime(2000, 1, 1)


def dated(grid: Grid, label: str | None) -> dict[str, int]:
    """The columns of dates or times that rise (1) or fall (-1) down the table."""
    if len(grid) < _LEAST_ROWS:
        return {}
    some = grid.only(np.arange(0, len(grid), -(-len(grid) // _SAMPLE)))
    found = {name: _direction(some, name) for name in some.columns if name != label}
    return {name: direction for name, direction in found.items() if direction}


def _direction(grid: Grid, name: str) -> int:
    for moments in _readings(grid, name):
        steps = np.sign(np.diff(moments[~np.isnan(moments)]))
        for direction in (1, -1):
            forward, back = (steps == direction).sum(), (steps == -direction).sum()
            if forward >= _LEAST_MOMENTS - 1 and back <= _OUT_OF_ORDER * forward:
                return direction
    return 0


def _readings(grid: Grid, name: str) -> list[np.ndarray]:
    """The column as moments, in each way that it can be read so. 1/2 may be in January or not."""
    column, found = grid.columns[name], []
    if isinstance(column, Words) and all(_DATE.search(t) or is_missing(t) for t in column.texts):
        for day_first in (False, True):
            with contextlib.suppress(ValueError, OverflowError):
                moments = [_seconds(text, day_first) for text in column.texts]
                found.append(np.array(moments)[column.index])
        return found
    with contextlib.suppress(InputError):
        values = grid.numbers(name, None)
        # Seconds since 1970, or thousandths of them and so on, or a date such as 20240131.
        clock = any(6e8 < values[0] / 1000**k < 4e9 for k in range(4)) or 1.9e7 < values[0] < 2.1e7
        found += [values] * bool(clock or _TIME.search(folded(name)))
    return found


def _seconds(text: str, day_first: bool) -> float:
    if is_missing(text):
        return np.nan
    moment = dateutil.parser.parse(text, default=_START, dayfirst=day_first, ignoretz=True)
    return (moment - _START).total_seconds()


def plan(grid: Grid, schema: Schema, label: str | None, asked: str | None) -> Plan | None:
    """How the columns would have the test set held out, if they have a say."""
    if asked in ("random", "last"):
        return None
    if asked is not None:
        name = find_column(grid.columns, asked, "holdout", grid.place)
        return Plan(0, grid.words(name).index, name)
    for name, direction in dated(grid, label).items():
        return Plan(direction, grid.words(name).index, name)
    for name in grid.columns:
        if name != label and name not in schema.features and names_groups(name, grid.columns[name]):
            return Plan(0, grid.words(name).index, name)
    return None
