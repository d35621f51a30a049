"""An attack whose radius shrinks while it wins and grows while it loses (Pintor et al. 2021)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend.devices import across_devices
from .._core.callables import Traced
from .._core.threat import Ball, move, per_example, project_offset, rows, scaled, spread
from .margins import log_odds, margins, where
from .repair import StandIn
from .steps import ascend, random_offset

ORDERS = {"linf": jnp.inf, "l2": 2, "l1": 1}
_DUALS = {"linf": 1, "l2": 2, "l1": jnp.inf}
_WIDE_SHARE = 0.6
_LEAST = 1e-12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Aim:
    """Each example's part in one run.

    Attributes:
        target: The class to head for, or -1 for any.
        start: An offset.
        known: The share of the radius that its smallest attack so far takes, or 1.
        slack: The lead at which a wrong class counts.
    """

    target: Array
    start: Array
    known: Array
    slack: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pace:
    """All of it is traced, so that every run shares a compiled program.

    Attributes:
        stride: The first step, in radii. Steps fall to 0.
        memory: Of earlier gradients, since the best point lies on many kinks.
        widening: Unless 0, the run starts at so many times the known radius, and comes down to
            that radius before it adjusts it.
    """

    steps: int
    stride: float
    memory: float = 0.5
    widening: float = 0.0


def share_of(ball: Ball, offset: Array) -> Array:
    """How much of the ball's radius each offset takes."""
    radius = spread(ball.radius, offset)
    return jnp.linalg.norm(rows(offset / jnp.where(radius > 0, radius, 1)), ORDERS[ball.norm], 1)


@across_devices("x", "y", "aim")
def shrink(
    key: Array,
    logits_fn: Traced,
    x: Array,
    y: Array,
    ball: Ball,
    aim: Aim,
    pace: Pace,
    temperature: Array,
    stand_in: StandIn | None = None,
) -> tuple[Array, Array]:
    """A `stand_in` gives the slopes in the model's place.

    Returns:
        The smallest offset at which a wrong class led, or 0 if there was none. And a guess at the
        share of the radius that the target needs.
    """
    noise, radius = random_offset(key, ball, x), spread(ball.radius, x)
    wide_steps = jnp.where(pace.widening > 0, jnp.floor(_WIDE_SHARE * pace.steps), 0)

    def objective(point: Array, elapsed: Array) -> tuple[Array, Array]:
        logits = (stand_in(point, elapsed) if stand_in else logits_fn(point)).astype(x.dtype)
        return temperature * log_odds(logits / temperature, y, aim.target).sum(), logits

    def step(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        offset, share, trend, best, least, _ = state
        point, elapsed = move(ball, offset, x), k / jnp.maximum(pace.steps, 1)
        slope, logits = jax.grad(objective, has_aux=True)(point, elapsed)
        logits = logits_fn(point).astype(x.dtype) if stand_in else logits
        slope, used, margin = jnp.nan_to_num(slope), share_of(ball, offset), margins(logits, y)
        won = margin > aim.slack
        better = won & (used < least) & (used <= 1 + 1e-6)
        best, least = where(better, offset, best), jnp.where(better, used, least)

        # Newton's step on the radius, by what the offset has bought so far.
        bought = rows(slope * offset).sum(axis=1) / jnp.maximum(share, _LEAST)
        steepest = jnp.linalg.norm(rows(slope * radius), _DUALS[ball.norm], axis=1)
        rate = jnp.where(bought > 0, bought, steepest)
        lead = jnp.where(aim.target < 0, margin, log_odds(logits, y, aim.target))
        needed = share + (2 * aim.slack - lead) / jnp.maximum(rate, 1e-30)
        left = ((1 + jnp.cos(jnp.pi * elapsed)) / 2).astype(x.dtype)
        wanted = needed * jnp.where(won, 1, 1.0005 + 0.03 * left)
        reach = 1.02 + left
        wanted = jnp.where(share > 0, jnp.clip(wanted, share / reach, reach * share), wanted)
        wanted = jnp.clip(jnp.nan_to_num(wanted, nan=1), _LEAST, jnp.minimum(least, 1))
        wide = jnp.minimum(aim.known, least) * pace.widening ** (1 - k / wide_steps)
        wanted = jnp.where(k < wide_steps, wide, wanted).astype(x.dtype)

        around = scaled(ball, per_example(wanted, x))
        stretched = offset * per_example(wanted / jnp.maximum(share, _LEAST), x)
        if ball.norm == "l1":  # Its steps stay inside the box only if they start there.
            stretched = project_offset(around, stretched, x)
        trend = jnp.where(k < wide_steps, 0, pace.memory).astype(x.dtype) * trend + slope
        size = (pace.stride * left).astype(x.dtype) * spread(around.radius, x)
        return ascend(around, x, stretched, trend, size, noise), wanted, trend, best, least, needed

    # A run that has no point to go on from starts at random, within the known radius.
    given = per_example(rows(aim.start != 0).any(axis=1) | (aim.known >= 1), x)
    start = jnp.where(given, aim.start, project_offset(ball, noise * per_example(aim.known, x), x))
    zeros, unknown = jnp.zeros_like(x), jnp.full(len(x), jnp.inf, x.dtype)
    first = start, share_of(ball, start), zeros, zeros, unknown, unknown
    *_, best, least, needed = lax.fori_loop(0, pace.steps + 1, step, first)
    return best, jnp.where(jnp.isfinite(least), least, jnp.maximum(needed, 0))
