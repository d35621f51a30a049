"""Holding a test set out, so that it is new to whatever trains on the rest."""

import dataclasses
import hashlib

import numpy as np

from .._core.messages import InputError, flag

_LEAST_DIFFERENT = 10
_CHANCE = 5  # Equal rows that are this many times likelier than chance makes them are copies.


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which examples of one file are held out.

    Attributes:
        direction: 1 for the last, -1 for the first, and 0 for a random draw.
        group: A number for each example. Those that share one stay on one side.
        column: The column that says so.
    """

    direction: int = 0
    group: np.ndarray | None = None
    column: str | None = None

    def __str__(self) -> str:
        why = f"The column {self.column!r}"
        if self.direction:
            return f"{why} dates the rows, so the latest are the test set."
        return f"{why} groups the rows, so each of its values is on one side of the split."


def marks(x: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each example. Adding 0 makes -0 into 0."""
    digests = (hashlib.blake2b((x[i] + 0).tobytes(), digest_size=8) for i in range(len(x)))
    return np.frombuffer(b"".join(each.digest() for each in digests), "<u8")


def groups(parts: list[np.ndarray]) -> list[np.ndarray]:
    """A number for each example, which equal ones share."""
    numbers = np.unique_inverse(np.concatenate([*map(marks, parts)])).inverse_indices
    return np.split(numbers, np.cumsum([*map(len, parts)])[:-1])


def are_copies(parts: list[np.ndarray], numbers: list[np.ndarray]) -> bool:
    """Whether equal examples are copies. In a table of a few small numbers they just coincide."""
    sizes = np.bincount(np.concatenate(numbers))
    if len(sizes) < _LEAST_DIFFERENT or sizes.max() == 1:
        return False
    if parts[0].ndim > 2:
        return True
    x = np.concatenate(parts)

    def pairs(counts: np.ndarray) -> float:
        return float(counts @ (counts - 1.0)) / (len(x) * (len(x) - 1))

    by_column = [pairs(np.unique_counts(column).counts) for column in x.T]
    measured = np.abs(x[:1000] * 100 - np.round(x[:1000] * 100)) > 0.01  # More than two decimals.
    free = [
        p for p, column in zip(by_column, x.T, strict=True) if len(np.unique(column[:1000])) > 2
    ]
    return bool(measured.mean() > 0.5 or (free and pairs(sizes) > _CHANCE * np.prod(free)))


def split(
    order: np.ndarray, y: np.ndarray, group: np.ndarray | None, kept: int | None = None
) -> list[np.ndarray]:
    """About the first `kept` of these rows, by default four fifths, and the rest.

    A group stays on one side, and every class has an example among the first.
    """
    group = order if group is None else group[order]
    _, first, place = np.unique(group, return_index=True, return_inverse=True)
    together = np.argsort(first[place], kind="stable")
    order, group = order[together], group[together]
    train = np.isin(group, group[: kept or len(order) - len(order) // 5])
    for label in np.setdiff1d(y[order], y[order[train]]):
        own = np.flatnonzero(y[order] == label)
        train |= group == group[own[order[own].argmin()]]
    return [order[train], order[~train]]


def choose(
    ys: list[np.ndarray], equal: list[np.ndarray] | None, plan: Plan
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to train on while validating, those to validate on, and those to test on.

    `equal` numbers the examples of one file or of two, if equal ones are copies. No example is
    then scored after a copy of it was trained on.
    """
    # Files are often sorted by class. The order ignores the seed, so every run has one test set.
    shuffled = [np.random.default_rng(0).permutation(len(y)) for y in ys]
    y, group = ys[0], plan.group if plan.group is not None or not equal else equal[0]

    def parted(order: np.ndarray, kept: int | None) -> list[np.ndarray]:
        first, second = split(order, y, group, kept)
        copied = (
            np.isin(equal[0][second], equal[0][first]) if equal else np.zeros(len(second), bool)
        )
        return [np.concatenate([first, second[copied]]), second[~copied]]

    train = np.arange(len(y))[:: plan.direction] if plan.direction else shuffled[0]
    if len(ys) == 1:
        train, test = parted(train, None)
        if plan.column and len(test) < len(y) // 20:
            raise InputError(
                f"{plan} That leaves too few to test on. Use {flag('holdout', 'random')}."
            )
    else:
        test = shuffled[1][~np.isin(equal[1][shuffled[1]], equal[0])] if equal else shuffled[1]
    cut = len(train) * 5 // 6
    sets = np.split(train, [cut]) if group is None and not plan.direction else parted(train, cut)
    if plan.direction:  # Whatever takes the first so many of a set must get a fair sample.
        *sets, test = (np.random.default_rng(0).permutation(rows) for rows in (*sets, test))
    return sets[0], sets[1], test


def as_released(
    ys: list[np.ndarray], equal: list[np.ndarray] | None, reading: int
) -> list[np.ndarray]:
    """The training and test rows of a folder that an earlier release began."""
    rows = [np.random.default_rng(0).permutation(len(y)) for y in ys]
    if len(ys) > 1:
        return rows
    if reading == 1:
        return np.split(rows[0], [len(ys[0]) - len(ys[0]) // 5])
    return split(rows[0], ys[0], equal[0] if equal else None)


def caveats(equal: list[np.ndarray], rows: list[np.ndarray], copies: bool) -> list[str]:
    train, test = equal[0][rows[0]], equal[-1][rows[1]]
    count = len(train) + len(test)
    if left := sum(map(len, equal)) - count:
        return [f"{left:,} test examples are copies of training examples, and were left out."]
    if repeats := int(np.isin(test, train).sum()):
        return [
            f"{repeats:,} of the {len(test):,} test examples repeat a training example. If they "
            "are copies, a model can pass by remembering them."
        ]
    if copies and (repeats := count - len(np.union1d(train, test))):
        return [
            f"{repeats:,} of the {count:,} examples are copies of others. Copies were kept on one "
            "side of the split, and they make every interval too narrow."
        ]
    return []
