"""Splitting one example's problem until every part is proved, or a point breaks it."""

import dataclasses
import heapq
import itertools
import math

import jax
import numpy as np
from scipy.optimize import brentq

from .._backend.sizes import at_once
from .._core.callables import Traced
from .._core.threat import Ball
from .tuning import Problems, at_the_root, bounded

_FIRST_STEPS, _STEPS, _LAST_STEPS = 50, 6, 100
_RETRIES = 3  # Of a sub-problem that has no unit left to split.
_MOST_BYTES = 2**29  # Of open sub-problems. Past it the search goes for those that will close.
_EVIDENCE, _HOPELESS = 128, 30  # After so many, it stops if it expects so many times its budget.


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`point` is one at which the model errs. `spent` counts sub-problems.

    `worst` is the highest bound among those left open.
    """

    proved: bool
    point: np.ndarray | None
    spent: int
    worst: float = math.inf


@dataclasses.dataclass(frozen=True)
class _Open:
    """`upper` is its parent's bound."""

    upper: float
    rival: int
    sides: np.ndarray
    tuned: np.ndarray
    retries: int = 0


def batch_size(model: Traced, x: np.ndarray) -> int:
    """Each sub-problem keeps weights for every layer, and its trial splits more."""
    return max(at_once(model, x, on_cpu=32, most=1024, copies=32), 2)


def by_units(
    model: Traced,
    x: np.ndarray,
    y: int,
    ball: Ball,
    rivals: np.ndarray,
    most: int,
    budget: float,
    tuned_root: bool | None,
) -> Outcome:
    """`x` is a batch of one, `most` counts sub-problems, and `budget` is `margin_bounds`'."""
    root, guess = at_the_root(model, x, ball, budget, tuned_root)
    guess, size, order = np.asarray(guess), batch_size(model, x), itertools.count()
    unsplit = np.zeros(len(guess), np.int8)
    heap = [(-math.inf, next(order), [_Open(math.inf, r, unsplit, guess)]) for r in rivals]
    spent, gains = 0, []
    while heap:
        count = min(len(heap), size // 2)
        if len(heap) * guess.nbytes > _MOST_BYTES:
            heap.sort()
            groups = [heap.pop()[2] for _ in range(count)]
        else:
            groups = [heapq.heappop(heap)[2] for _ in range(count)]
        batch = [each for group in groups for each in group]
        if (spent := spent + len(batch)) > most:
            return Outcome(False, None, spent - len(batch), max(each.upper for each in batch))
        padded = (batch * size)[:size]
        parts = zip(*((each.rival, each.sides, each.tuned) for each in padded), strict=True)
        problems = Problems(*map(np.stack, parts))  # type: ignore[arg-type]
        steps = _FIRST_STEPS if batch[0].upper == math.inf else _STEPS
        steps = _LAST_STEPS if any(each.retries for each in batch) else steps
        found = jax.device_get(bounded(model, x, y, ball, root, problems, steps))
        if found.wrong.any():
            return Outcome(False, found.point[found.wrong.argmax()], spent)
        uppers = iter(found.upper)
        for group in groups:
            after = sorted(next(uppers) for _ in group)
            if len(group) == 2:
                gains.append(group[0].upper - np.array(after))
        for each, upper, tuned, unit in zip(
            batch, found.upper, found.tuned, found.unit, strict=False
        ):
            if upper < 0:
                continue
            if not np.isfinite(upper) or (unit < 0 and each.retries == _RETRIES):
                return Outcome(False, None, spent)
            heapq.heappush(heap, (-upper, next(order), _children(each, upper, tuned, unit)))
        if spent >= _EVIDENCE and _expected(heap, gains) > math.log(_HOPELESS * (most - spent) + 1):
            return Outcome(False, None, spent, -heap[0][0])
    return Outcome(True, None, spent)


def _children(parent: _Open, upper: float, tuned: np.ndarray, unit: int) -> list[_Open]:
    """Together they cover it."""
    tuned = tuned.copy()
    if unit < 0:
        return [_Open(upper, parent.rival, parent.sides, tuned, parent.retries + 1)]
    tuned[unit], both = 0, np.stack([parent.sides] * 2)
    both[:, unit] = -1, 1
    return [_Open(upper, parent.rival, sides, tuned) for sides in both]


def _expected(heap: list, gains: list[np.ndarray]) -> float:
    """The logarithm of the sub-problems to come, if splits go on gaining as they lately have."""
    if not heap or len(gains) < 16:
        return -math.inf
    large, small = np.maximum(np.mean(gains[-256:], axis=0), 1e-30)
    if not np.isfinite(large):
        return -math.inf
    growth = brentq(lambda g: np.exp(-g) + np.exp(-g * small / large) - 1, 0, 100) / large
    return float(-heap[0][0] * growth)
