"""Holding a test set out, so that it is new to whatever trains on the rest."""

import hashlib

import numpy as np

_LEAST_DIFFERENT = 10
_CHANCE = 5  # Equal rows that are this many times likelier than chance makes them are copies.


def groups(parts: list[np.ndarray]) -> list[np.ndarray]:
    """A number for each example, which equal ones share."""
    known: dict[bytes, int] = {}

    def number(example: np.ndarray) -> int:
        digest = hashlib.blake2b((example + 0).tobytes(), digest_size=12).digest()
        return known.setdefault(digest, len(known))

    return [np.fromiter(map(number, x), np.int64, len(x)) for x in parts]


def are_copies(x: np.ndarray, group: np.ndarray) -> bool:
    """Whether equal examples are copies. In a table of a few small numbers they just coincide."""
    sizes = np.bincount(group)
    if len(sizes) < _LEAST_DIFFERENT or sizes.max() == 1:
        return False
    if x.ndim > 2:
        return True

    def pairs(counts: np.ndarray) -> float:
        return float(counts @ (counts - 1.0)) / (len(x) * (len(x) - 1))

    by_column = [pairs(np.unique_counts(column).counts) for column in x.T]
    measured = np.abs(x[:1000] * 100 - np.round(x[:1000] * 100)) > 0.01  # More than two decimals.
    free = [
        p for p, column in zip(by_column, x.T, strict=True) if len(np.unique(column[:1000])) > 2
    ]
    return bool(measured.mean() > 0.5 or (free and pairs(sizes) > _CHANCE * np.prod(free)))


def split(order: np.ndarray, y: np.ndarray, group: np.ndarray | None) -> list[np.ndarray]:
    """The rows of both sets. A group stays on one side, and every class has a training example."""
    group = np.arange(len(order)) if group is None else group
    first = np.unique(group[order], return_index=True)[1]
    order = order[np.argsort(first[group[order]], kind="stable")]
    train = np.isin(group, group[order[: len(order) - len(order) // 5]])
    for label in np.setdiff1d(y, y[train]):
        train |= group == group[np.argmax(y == label)]
    return [order[train[order]], order[~train[order]]]


def caveats(train: np.ndarray, test: np.ndarray, apart: bool) -> list[str]:
    """From the groups of both sets' examples."""
    count = len(train) + len(test)
    if repeats := int(np.isin(test, train).sum()):
        return [
            f"{repeats:,} of the {len(test):,} test examples repeat a training example. If they "
            "are copies, a model can pass by remembering them."
        ]
    if apart and (copies := count - len(np.union1d(train, test))):
        return [
            f"{copies:,} of the {count:,} examples are copies of others. Copies were kept on one "
            "side of the split, and they make every interval too narrow."
        ]
    return []
