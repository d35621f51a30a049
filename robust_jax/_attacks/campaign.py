"""Runs attacks on the examples still standing, and remembers how close each has come to falling."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._backend.batches import BATCH
from .._backend.devices import across_devices, placed
from .._backend.procedures import fitting
from .._core.callables import Traced
from .._core.messages import InputError
from .._core.stochastic import NeedsKey, one_draw
from .._core.threat import Ball, move, scaled
from .apgd import apgd, probes
from .margins import Best, margins
from .pgd import pgd
from .repair import Sites, StandIn
from .search import random_search

PGD_STEPS = 10

# A search of the closest examples ends once this share of all examples in a row has survived.
_PATIENCE = 0.02
_FRESH = 2**30  # Folded into a key. No attack takes so many steps.
_LARGE = 256  # Values in an example.


@dataclasses.dataclass(frozen=True)
class Attack:
    """`run` takes a key and the rows of one batch. `cost` is in gradients for each example.

    A pass without a gradient counts as half of one.
    """

    run: Callable[[Array, np.ndarray], Best]
    cost: float


@across_devices("x", "y", static=("steps", "restarts"))
def entropy_pgd(
    key: Array,
    logits_fn: Traced,
    x: Array,
    y: Array,
    ball: Ball,
    step_size: Array | None,
    steps: int,
    restarts: int = 1,
) -> Array:
    """The offsets that the attack of Zhu et al. (2020) finds."""

    def entropy(point: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits_fn(point), y)

    return pgd(key, entropy, x, ball, steps=steps, step_size=step_size, restarts=restarts) - x


@across_devices("x", "y", "offset", exact=True)
def visit(logits_fn: Traced, x: Array, y: Array, ball: Ball, offset: Array) -> tuple[Array, ...]:
    """The points at these offsets, their logits and their margins."""
    point = move(ball, offset, x)
    logits = logits_fn(point).astype(x.dtype)
    return point, logits, margins(logits, y)


def logits_under_pgd(
    key: Array, logits_fn: Traced, x: np.ndarray, y: np.ndarray, ball: Ball, **options: Any
) -> np.ndarray:
    """The logits at the points that `entropy_pgd` finds with these `options`, on a new draw."""
    offset = entropy_pgd(key, logits_fn, x, y, ball, **options)
    try:
        return np.asarray(visit(logits_fn, x, y, ball, offset)[1])
    except NeedsKey:
        fresh = one_draw(logits_fn, jax.random.fold_in(key, _FRESH))
        return np.asarray(visit(fresh, x, y, ball, offset)[1])


def usual_batch() -> int:
    return 64 if jax.default_backend() == "cpu" else 512


class Campaign:
    """The state of one evaluation. `x_adv` is each example's worst point so far.

    No batch is attacked that would take `spent` past `budget`. `cut` says that one was left out.
    """

    def __init__(
        self,
        key: Array,
        model: Traced,
        x: np.ndarray,
        y: np.ndarray,
        ball: Ball,
        logits: np.ndarray,
        batch_size: int | None = None,
    ) -> None:
        self.key, self.model, self.x, self.y, self.ball = key, placed(model), x, y, ball
        self.x_adv, self.standing = x.copy(), logits.argmax(axis=1) == y
        self.margin = np.array(margins(jnp.asarray(logits, x.dtype), jnp.asarray(y)))
        self.lead = np.abs(self.margin)
        # In the logits' own units, so that scaling them changes nothing.
        self.temperature = x.dtype.type(np.median(self.lead) / 4 or self.lead.max() or 1)
        self.log_odds, self.blind = np.zeros(len(x)), np.zeros(len(x), bool)
        self.size = min(len(x), batch_size or usual_batch())
        self.by_search = 0  # How many fell to the random search, and not to gradients.
        self.surveyed = batch_size or BATCH  # As many as the model has been traced for.
        self.logits, self.after_batch = logits.astype(x.dtype), lambda: None
        self.budget, self.spent, self.cut = math.inf, 0.0, False
        self.shares: np.ndarray | None = None  # Of the radius, if each example has its own.

    def again(self, key: Array, shares: np.ndarray, among: np.ndarray) -> "Campaign":
        """Of one that has not run: a copy for the examples in this mask, at their own radii."""
        twin = copy.copy(self)
        for name in ("x_adv", "margin", "log_odds", "blind", "logits"):
            setattr(twin, name, getattr(self, name).copy())
        twin.key, twin.standing = key, self.standing & among
        twin.shares = shares.astype(self.x.dtype).reshape(-1, *[1] * (self.x.ndim - 1))
        return twin

    def model_for(self, rows: np.ndarray) -> Traced:
        """The classifier of this batch. A subclass may give each row one of its own."""
        return self.model

    def batch(self, rows: np.ndarray) -> tuple[Traced, np.ndarray, np.ndarray, Ball]:
        ball = self.ball if self.shares is None else scaled(self.ball, self.shares[rows])
        return self.model_for(rows), self.x[rows], self.y[rows], ball

    def sites(self) -> Sites:
        rows = np.arange(min(self.surveyed, len(self.x)))
        return Sites.of(self.model_for(rows), self.x[rows])

    def pgd(self, step_size: np.ndarray | float, steps: int) -> Attack:
        def attack(key: Array, i: np.ndarray) -> Best:
            size = step_size if self.shares is None else step_size * self.shares[i]
            offset = entropy_pgd(key, *self.batch(i), size, steps)
            return Best(offset, jnp.zeros(len(i)), jnp.ones(len(i), bool))

        return Attack(attack, steps + 1)

    def apgd(
        self,
        steps: int,
        target: np.ndarray | None,
        widening: float,
        stand_in: StandIn | None = None,
        differences: bool = False,
    ) -> Attack:
        """Also leaves what each attacked example reached in `log_odds` and `blind`."""
        targets = np.full(len(self.y), -1, np.int32) if target is None else target.astype(np.int32)

        def attack(key: Array, i: np.ndarray) -> Best:
            batch = self.batch(i)
            smooth = stand_in and dataclasses.replace(stand_in, model=batch[0])
            options = targets[i], self.temperature, steps, widening, differences, smooth
            best, self.log_odds[i], self.blind[i] = apgd(key, *batch, *options)
            return best

        each = probes(self.x[0].size) if differences else 1.5 if stand_in else 1
        return Attack(attack, (steps + 1) * each)

    def search(self, queries: int) -> Attack:
        def attack(key: Array, i: np.ndarray) -> Best:
            start = self.x_adv[i] - self.x[i]
            return random_search(key, *self.batch(i), start, queries)

        return Attack(attack, queries / 2)

    def try_points(self, points: np.ndarray) -> None:
        """Such as those that an attack in a smaller ball found."""

        def attack(key: Array, i: np.ndarray) -> Best:
            offsets = jnp.asarray(points[i] - self.x[i])
            return Best(offsets, jnp.zeros(len(i)), jnp.ones(len(i), bool))

        self.on_all(Attack(attack, 0.5))

    def closest(self) -> np.ndarray:
        """The examples that stand, from those with the least of their lead left."""
        rows = np.flatnonzero(self.standing)
        left = -self.margin[rows] / np.where(self.lead[rows] > 0, self.lead[rows], 1)
        return rows[np.argsort(left, kind="stable")]

    def on_all(self, attack: Attack, among: np.ndarray | None = None) -> int:
        """Returns how many examples fell."""
        if among is None:
            among = np.arange(len(self.x)) if self.budget == math.inf else self.closest()
        return self._run(attack, among[self.standing[among]], patience=np.inf)

    def on_closest(self, attack: Attack) -> int:
        """Goes from the closest examples, while some still fall."""
        rows = self.closest()
        # These runs are long, so on all but the smallest inputs a second program costs less than
        # padding a few examples to a whole batch.
        few = self.size // 8 if 2 * len(rows) <= self.size and self.x[0].size >= _LARGE else 0
        return self._run(attack, rows, _PATIENCE * len(self.x), few)

    def _run(self, attack: Attack, rows: np.ndarray, patience: float, few: int = 0) -> int:
        patience = max(patience, self.size) if few else patience
        before, survived = self.standing.sum(), 0
        while len(rows) and survived < patience:
            if self.spent + attack.cost * (few or self.size) > self.budget:
                self.cut = True
                break
            self.key, key = jax.random.split(self.key)
            work = functools.partial(self._batch, attack, key, rows)
            index, size = fitting(work, few or self.size)
            few, self.size = (size, self.size) if few else (0, size)
            survived = survived + len(index) if self.standing[index].all() else 0
            rows, self.spent = rows[len(index) :], self.spent + attack.cost * size
            self.after_batch()
        return int(before - self.standing.sum())

    def _batch(self, attack: Attack, key: Array, rows: np.ndarray, size: int) -> np.ndarray:
        # Padding a short batch with repeats lets it reuse the compiled attack.
        index, padded = rows[:size], np.resize(rows[:size], size)
        self._record(index, padded, attack.run(key, padded))
        return index

    def judge(self, index: np.ndarray, padded: np.ndarray, offset: Array) -> list[np.ndarray]:
        """The points at a batch's offsets, their logits and their margins."""
        return [np.asarray(array)[: len(index)] for array in visit(*self.batch(padded), offset)]

    def _record(self, index: np.ndarray, padded: np.ndarray, best: Best) -> None:
        """Believes no attack: an example falls only if the model errs at the point that is kept."""
        points, logits, margin = self.judge(index, padded, best.offset)
        finite = np.asarray(best.finite)[: len(index)] & np.isfinite(logits).all(axis=1)
        if not finite.all():
            raise InputError(
                f"logits_fn gives NaN or infinity near example {index[finite.argmin()]}, inside "
                "the ball. Make it finite there, or give the Ball bounds that keep inputs valid."
            )
        fell = logits.argmax(axis=1) != self.y[index]
        keep = fell | (margin > self.margin[index])
        self.x_adv[index[keep]], self.margin[index[keep]] = points[keep], margin[keep]
        self.logits[index[keep]], self.standing[index[fell]] = logits[keep], False
