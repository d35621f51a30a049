"""The expected accuracy of a classifier that is random on purpose (Athalye et al. 2018)."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from .._backend.batches import full_batches, in_batches
from .._backend.devices import across_devices, placed
from .._backend.procedures import fitting
from .._core.arrays import check_data, check_logits
from .._core.callables import Traced, as_traced
from .._core.messages import InputError, Progress, Stages
from .._core.stochastic import drawn, mean_over
from .._core.threat import Ball, move
from .accuracy import RobustAccuracy, clopper_pearson, evaluate
from .campaign import UNIT, Campaign, entropy_pgd
from .margins import log_odds, margins, where
from .pgd import pgd

# Draws: of the model that every usual attack meets, to choose between points, and to score them.
_FIXED, _CHOOSING, _SCORING = 4, 32, 256
_RIVALS, _RIVAL_STEPS, _LAST_STEPS = 3, 10, 30


def cost(draws: int) -> int:
    """About so many gradients for one example."""
    steps = 10 + _RIVALS * _RIVAL_STEPS + _LAST_STEPS
    return draws * steps + 60 * _FIXED + (8 * _CHOOSING + 3 * _SCORING) // 2


def expected_accuracy(
    key: Array,
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    pgd_steps: int,
    step_size: Any,
    batch_size: int | None,
    progress: Progress | None,
    earlier: np.ndarray | None = None,
    unit: int = UNIT,
) -> tuple[RobustAccuracy, str | None]:
    """As `evaluate`. Points are chosen on some draws and scored on others, so luck wins nothing."""
    fixed_key, campaign_key, key = jax.random.split(key, 3)
    report = Stages(progress, [1, 4])
    # The mean of a few fixed draws is an ordinary model, so masked gradients get their repairs.
    steady = as_traced(Partial(_mean_logits, model, fixed_key))
    logits = check_data("The output of logits_fn", in_batches(steady, x))
    check_logits(logits, y, "logits_fn")
    campaign = Campaign(campaign_key, steady, x, y, ball, logits, batch_size, unit)
    first, sign = evaluate(campaign, pgd_steps, step_size, report[0], earlier)

    starts = first.x_adv, x if earlier is None else earlier
    size = ball.radius / 4 if step_size is None else step_size
    attack = functools.partial(_attack, placed(model), ball, size, pgd_steps)

    def in_parts(count: int) -> list[np.ndarray]:
        found = []
        for rows in full_batches(len(x), count):
            start = int(rows[0])
            arrays: Any = [each[rows] for each in (x, y, *starts)]
            found.append(attack(jax.random.fold_in(key, start), *arrays))
            report[1](min(start + count, len(x)), len(x))
        return [np.concatenate(parts)[: len(x)] for parts in zip(*found, strict=True)]

    x_adv, clean, after_pgd, survived = fitting(in_parts, campaign.size)[0]
    fields = x_adv, clopper_pearson(survived), float(after_pgd.mean()), bool(sign), survived
    return RobustAccuracy(float(clean.mean()), float(survived.mean()), *fields), sign


def _mean_logits(model: Traced, key: Array, x: Array) -> Array:
    """Each example meets the same draws, wherever in a batch it stands."""

    def alone(example: Array) -> Array:
        return mean_over(key, _FIXED, lambda key: drawn(model, key, example[None]))[0]

    return jax.vmap(alone)(x)


def _attack(
    model: Traced,
    ball: Ball,
    step_size: Any,
    pgd_steps: int,
    key: Array,
    x: Array,
    y: Array,
    *starts: Array,
) -> list[np.ndarray]:
    """A batch's worst points, and the shares of right answers: clean, after PGD, and at those."""
    keys = (jax.random.fold_in(key, number) for number in itertools.count())
    choosing, scoring = next(keys), jax.random.split(next(keys), _SCORING // _CHOOSING)

    def share_right(point: Array) -> np.ndarray:
        found = [_survey(key, model, point, y) for key in scoring]
        if not all(each.finite for each in found):
            raise InputError("logits_fn gives NaN or infinity inside the ball. Make it finite.")
        return np.array([each.right for each in found], np.float64).mean(axis=0)

    if not np.any(ball.radius):
        return [np.asarray(x), *[share_right(x)] * 3]
    best, known = x, _survey(choosing, model, x, y)

    def consider(point: Array) -> None:
        nonlocal best, known
        found = _survey(choosing, model, point, y)
        better = found.harm > known.harm
        best = where(better, point, best)
        known = jax.tree.map(lambda a, b: where(better, a, b) if a.ndim else a, found, known)

    rivals = np.argsort(-np.asarray(known.odds), axis=1)[:, : min(known.odds.shape[1] - 1, _RIVALS)]
    offset = entropy_pgd(next(keys), model, x, y, ball, step_size, pgd_steps)
    for point in (after_pgd := move(ball, offset, x), *starts):
        consider(point)
    for rival in rivals.T:
        consider(_towards(next(keys), model, x, y, ball, rival))
    consider(_refined(next(keys), model, x, y, ball, best, known.scale))
    return [np.asarray(best), *map(share_right, (x, after_pgd, best))]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Survey:
    """Of each example, over some draws.

    Attributes:
        right: The share of right answers.
        harm: The share of wrong ones, with a smooth count of them to break ties.
        odds: Each wrong class's mean logit.
        scale: The size of margin at which the smooth count changes.
    """

    right: Array
    harm: Array
    odds: Array
    scale: Array
    finite: Array


@across_devices("x", "y", exact=True)
def _survey(key: Array, model: Traced, x: Array, y: Array) -> _Survey:
    logits = lax.map(lambda key: drawn(model, key, x), jax.random.split(key, _CHOOSING))
    lead = jax.vmap(margins, (0, None))(logits, y)
    right = (logits.argmax(axis=2) == y[None]).mean(axis=0)
    scale = jnp.maximum(lead.std(axis=0) / 2, jnp.abs(lead.mean(axis=0)) / 8) + 1e-30
    smooth = jax.nn.sigmoid(lead / scale[None]).mean(axis=0)
    own = jnp.arange(logits.shape[2])[None] == y[:, None]
    odds = jnp.where(own, -jnp.inf, logits.mean(axis=0))
    return _Survey(right, 1 - right + smooth, odds, scale, jnp.isfinite(logits).all())


@across_devices("x", "y", "rival")
def _towards(key: Array, model: Traced, x: Array, y: Array, ball: Ball, rival: Array) -> Array:
    return pgd(key, lambda point: log_odds(model(point), y, rival), x, ball, steps=_RIVAL_STEPS)


@across_devices("x", "y", "start", "scale")
def _refined(
    key: Array, model: Traced, x: Array, y: Array, ball: Ball, start: Array, scale: Array
) -> Array:
    """A draw that is lost already, or is out of reach, should not steer the attack."""

    def errors(point: Array) -> Array:
        return jax.nn.sigmoid(margins(model(point), y) / scale)

    options = {"steps": _LAST_STEPS, "step_size": ball.radius / 8, "start": start}
    return pgd(key, errors, x, ball, **options)  # type: ignore[arg-type]
