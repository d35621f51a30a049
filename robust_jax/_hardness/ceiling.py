"""The robust accuracy and cross-entropy that no classifier can beat (Bhagoji et al. 2019, 2021)."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from .._core.arrays import check_data, class_indices
from .._core.meshes import off_the_mesh
from .._core.messages import InputError
from .._core.threat import Ball, check_points
from . import flows, groups
from .collisions import NEVER, first_collisions
from .losses import ProperLoss

# A pair takes about four bytes, and the time of one distance.
MAX_PAIRS = 2 * 10**8
MAX_POINTS = 20_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AccuracyCeiling:
    """What no classifier can beat on the given points, and the evidence.

    Attributes:
        accuracy: The ceiling on robust accuracy, as a fraction.
        exact: Whether `accuracy` and `cross_entropy` are known to be the best possible, as they
            are for two classes. Otherwise they are bounds.
        cross_entropy: The floor on the mean adversarial cross-entropy, in nats.
        attained: A robust accuracy that some classifier does reach on these points, by memorising
            them. The best possible lies between this and `accuracy`.
        pairs: Of shape (k, 2): rows of x with different labels that an attacker can move to their
            midpoint. No row is used twice, so every classifier makes at least k errors.
        groups: A group number for each row. All of a group collide with each other, so at most one
            of them is classified robustly. For two classes these are the pairs and the rest.
    """

    accuracy: float
    exact: bool
    cross_entropy: float
    attained: float
    pairs: np.ndarray
    groups: np.ndarray


@off_the_mesh
def accuracy_ceiling(x: ArrayLike, y: ArrayLike, ball: Ball) -> AccuracyCeiling:
    """The robust accuracy that no deterministic classifier can beat on these points.

    Two points of different classes collide if they are at most twice the radius apart, ties
    included. A classifier errs on one of them at least, so for two classes a maximum matching of
    the collisions gives the best accuracy exactly.

    Args:
        x: Points of shape (n, ...). Two classes may have 2 × 10⁸ pairs of one from each, and more
            classes 20,000 points in all.
        y: Their labels: whole numbers, booleans or text.
        ball: One budget for all points.

    Examples:
        >>> found = rj.accuracy_ceiling([0.0, 1.0], [0, 1], rj.Ball("linf", 0.5, bounds=None))
        >>> print(found.accuracy, found.exact, found.pairs)
        0.5 True [[0 1]]
    """
    return ceilings(x, y, [ball])(0)


def check_size(counts: np.ndarray, remedy: str) -> None:
    """Refuses classes of these sizes if they are too large."""
    if len(counts) == 2 and math.prod(map(int, counts)) > MAX_PAIRS:
        found, limit = f"{counts[0]:,} × {counts[1]:,} points", f"{MAX_PAIRS:,} pairs"
    elif len(counts) > 2 and counts.sum() > MAX_POINTS:
        found, limit = f"{counts.sum():,} points in {len(counts)} classes", f"{MAX_POINTS:,}"
    else:
        return
    raise InputError(f"{found} are too many for the ceiling, which takes up to {limit}. {remedy}")


def ceilings(x: ArrayLike, y: ArrayLike, balls: Sequence[Ball]) -> Callable[[int], AccuracyCeiling]:
    """Measures distances once, and returns a function from a ball's index to its ceiling."""
    points = check_data("x", x, least=2)
    labels = class_indices(y, len(points))
    counts = np.bincount(labels)
    check_size(counts, "Use the test set or a random subset: the ceiling holds for those points.")
    points = check_points("x", points, balls[0])
    order = np.argsort(labels, kind="stable")
    first = first_collisions(points[order], counts[0] if len(counts) == 2 else None, balls)
    if len(counts) == 2:
        return lambda index: _two_classes(first <= index, order)
    for members in groups.class_slices(counts):
        first[members, members] = NEVER
    return lambda index: _many_classes(first <= index, counts, order, balls[0].norm)


def _two_classes(edges: np.ndarray, order: np.ndarray) -> AccuracyCeiling:
    pairs = order[flows.matching(edges) + np.array([0, len(edges)])]
    numbers = np.arange(len(order))
    numbers[pairs[:, 1]] = pairs[:, 0]
    accuracy = (len(order) - len(pairs)) / len(order)
    return AccuracyCeiling(accuracy, True, _entropy(edges), accuracy, pairs, _renumbered(numbers))


def _many_classes(
    edges: np.ndarray, counts: np.ndarray, order: np.ndarray, norm: str
) -> AccuracyCeiling:
    count, cover = len(order), _renumbered(groups.cover(edges, counts))
    sizes = np.bincount(cover)
    # Matching the graph against a copy of itself solves the two-class programs for any graph.
    # Those bounds are the stronger while collisions are few, but never pass 1/2 and ln 2.
    errors = max(count - len(sizes), math.ceil(len(flows.matching(edges)) / 2))
    entropy = _entropy(edges)
    if norm == "linf":
        # Boxes that meet in pairs share a point, where a group's probabilities must sum to 1.
        entropy = max(entropy, float(sizes @ np.log(sizes)) / count)
    members = np.argsort(cover, kind="stable")
    rank = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    second = np.flatnonzero(rank % 2)
    return AccuracyCeiling(
        accuracy=(count - errors) / count,
        exact=False,
        cross_entropy=entropy,
        attained=int(max(groups.survivors(edges), counts.max())) / count,
        pairs=order[np.stack([members[second - 1], members[second]], axis=1)],
        groups=cover[np.argsort(order)],
    )


def _entropy(edges: np.ndarray) -> float:
    risk = ProperLoss("log").bayes_risk
    total = sum((n + m) * risk(n / (n + m)) for n, m in flows.balanced_blocks(edges))
    return float(total / sum(edges.shape))


def _renumbered(numbers: np.ndarray) -> np.ndarray:
    return np.unique(numbers, return_inverse=True)[1]
