"""Runs attacks on the examples still standing, and remembers how close each has come to falling."""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._backend.cpu import on_a_cpu
from .._backend.devices import across_devices, placed
from .._backend.procedures import fitting
from .._backend.sizes import at_once
from .._core.callables import Traced
from .._core.keys import by_example
from .._core.messages import InputError
from .._core.stochastic import NeedsKey, one_draw
from .._core.threat import Ball, move, scaled
from .apgd import apgd, probes
from .margins import Best, margins
from .pgd import pgd
from .repair import Sites, StandIn
from .search import random_search

PGD_STEPS = 10
UNIT = 64

# A search of the closest examples ends once this share of all examples in a row has survived.
_PATIENCE = 0.02
_FRESH = 2**30  # Folded into a key. No attack takes so many steps.
_LARGE = 256  # Values in an example.
_FEW = 8  # The smaller size of batch is the usual one over this.


@dataclasses.dataclass(frozen=True)
class Attack:
    """`run` takes the keys and the rows of one batch. `cost` is in gradients for each example.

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


def _unranked(offsets: Any) -> Best:
    count = len(offsets)
    return Best(offsets, np.zeros(count), np.ones(count, bool))  # type: ignore[arg-type]


class Campaign:
    """The state of one evaluation. `x_adv` is each example's worst point so far.

    It decides where to go on, and counts what it has `spent`, by whole `unit`s of examples, and
    each example has keys of its own. So the `size` of its batches changes no result.

    No unit is attacked that would take `spent` past `budget`. `cut` says that one was left out.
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
        unit: int = UNIT,
    ) -> None:
        self.key, self.model, self.x, self.y, self.ball = key, placed(model), x, y, ball
        self.x_adv, self.standing = x.copy(), logits.argmax(axis=1) == y
        self.margin = np.array(margins(jnp.asarray(logits, x.dtype), jnp.asarray(y)))
        self.lead = np.abs(self.margin)
        # In the logits' own units, so that scaling them changes nothing.
        self.temperature = x.dtype.type(np.median(self.lead) / 4 or self.lead.max() or 1)
        self.log_odds, self.blind = np.zeros(len(x)), np.zeros(len(x), bool)
        self.unit = min(len(x), unit)
        self.size = min(len(x), batch_size or at_once(model, x, on_cpu=unit))
        self.by_search = 0  # How many fell to the random search, and not to gradients.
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
        rows = np.arange(self.unit)
        return Sites.of(self.model_for(rows), self.x[rows])

    def pgd(self, step_size: np.ndarray | float, steps: int) -> Attack:
        def attack(keys: Array, i: np.ndarray) -> Best:
            size = step_size if self.shares is None else step_size * self.shares[i]
            offset = entropy_pgd(keys, *self.batch(i), size, steps)
            return _unranked(offset)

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

        def attack(keys: Array, i: np.ndarray) -> Best:
            batch = self.batch(i)
            smooth = stand_in and dataclasses.replace(stand_in, model=batch[0])
            options = targets[i], self.temperature, steps, widening, differences, smooth
            best, *reached = apgd(keys, *batch, *options)
            self.log_odds[i], self.blind[i] = jax.device_get(reached)
            return best

        each = probes(self.x[0].size) if differences else 1.5 if stand_in else 1
        return Attack(attack, (steps + 1) * each)

    def search(self, queries: int) -> Attack:
        def attack(keys: Array, i: np.ndarray) -> Best:
            start = self.x_adv[i] - self.x[i]
            return random_search(keys, *self.batch(i), start, queries)

        return Attack(attack, queries / 2)

    def try_points(self, points: np.ndarray) -> None:
        """Such as those that an attack in a smaller ball found."""

        def attack(keys: Array, i: np.ndarray) -> Best:
            return _unranked(points[i] - self.x[i])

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
        return self._run(attack, self.closest(), _PATIENCE * len(self.x), long=True)

    def _run(self, attack: Attack, rows: np.ndarray, patience: float, long: bool = False) -> int:
        self.key, key = jax.random.split(self.key)
        before, survived, unit = self.standing.sum(), 0, self.unit
        if long and self._is_few(len(rows), unit):
            unit, patience = unit // _FEW, math.inf

        def attacked(index: np.ndarray, padded: np.ndarray, keys: Array) -> None:
            self._record(index, padded, attack.run(keys, padded))
            self.spent += attack.cost * len(index)
            self.after_batch()

        while len(rows) and survived < patience:
            # These will be attacked whatever becomes of each, so they can share batches.
            units = math.ceil(min(patience - survived, len(rows)) / unit)
            units = int(min(units, (self.budget - self.spent) / (attack.cost * unit)))
            if units < 1:
                self.cut = True
                break
            wave, rows = np.split(rows, [units * unit])
            self.in_batches(key, wave, attacked, long)
            self.spent += attack.cost * (units * unit - len(wave))
            for part in np.split(wave, range(unit, len(wave), unit)):
                survived = survived + len(part) if self.standing[part].all() else 0
        return int(before - self.standing.sum())

    def _is_few(self, count: int, size: int) -> bool:
        """On all but the smallest inputs, a second program then costs less than the padding."""
        return 2 * count <= size and size >= _FEW and self.x[0].size >= _LARGE

    def in_batches(
        self,
        key: Array,
        rows: np.ndarray,
        work: Callable[[np.ndarray, np.ndarray, Array], None],
        long: bool = False,
    ) -> None:
        """`work` takes a batch's rows, the same with repeats to fill it, and the keys of those."""

        def batch(size: int) -> None:
            padded = np.resize(rows[:size], size)
            work(rows[:size], padded, by_example(key, padded))

        # A CPU's small batches are a costly model's, which compiles for long.
        worth = long or self.size >= UNIT or not on_a_cpu()
        few = worth and self._is_few(len(rows), self.size)
        size = self.size // _FEW if few else self.size
        while len(rows):
            fitted = fitting(batch, size)[1]
            if fitted < size:
                self.size = size = fitted
            rows = rows[size:]

    def judge(self, index: np.ndarray, padded: np.ndarray, offset: Array) -> list[np.ndarray]:
        """The points at a batch's offsets, their logits and their margins."""
        found = jax.device_get(visit(*self.batch(padded), offset))
        return [array[: len(index)] for array in found]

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
