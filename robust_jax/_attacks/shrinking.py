"""An attack whose radius shrinks while it wins and grows while it loses (Pintor et al. 2021)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend.devices import across_devices
from .._core.callables import Traced
from .._core.threat import Ball, move, per_example, project_offset, rows, scaled, spread
from .margins import log_odds, margins, where
from .steps import ascend, random_offset

ORDERS = {"linf": jnp.inf, "l2": 2, "l1": 1}
_DUALS = {"linf": 1, "l2": 2, "l1": jnp.inf}
_MEMORY = 0.7  # Of earlier gradients, since the best point lies on many kinks.
_LEAST = 1e-12


def share_of(ball: Ball, offset: Array) -> Array:
    """How much of the ball's radius each offset takes."""
    radius = spread(ball.radius, offset)
    return jnp.linalg.norm(rows(offset / jnp.where(radius > 0, radius, 1)), ORDERS[ball.norm], 1)


@across_devices("x", "y", "target", "start", "slack")
def shrink(
    key: Array,
    logits_fn: Traced,
    x: Array,
    y: Array,
    ball: Ball,
    target: Array,
    start: Array,
    slack: Array,
    steps: int,
    stride: float,
) -> tuple[Array, Array]:
    """Heads for `target` from the offsets `start`, with steps that fall from `stride` radii.

    Returns:
        The smallest offset at which some wrong class led by `slack`, or 0 if there was none. And
        a guess at the share of the radius that `target` needs.
    """
    noise, radius = random_offset(key, ball, x), spread(ball.radius, x)

    def lead(point: Array) -> tuple[Array, tuple[Array, Array]]:
        logits = logits_fn(point).astype(x.dtype)
        values = log_odds(logits, y, target)
        return values.sum(), (values, margins(logits, y))

    def step(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        offset, share, trend, best, least, _ = state
        slope, (value, margin) = jax.grad(lead, has_aux=True)(move(ball, offset, x))
        slope, used = jnp.nan_to_num(slope), share_of(ball, offset)
        better = (margin > slack) & (used < least)
        best, least = where(better, offset, best), jnp.where(better, used, least)

        # Newton's step on the radius, by what the offset has bought so far.
        bought = rows(slope * offset).sum(axis=1) / jnp.maximum(share, _LEAST)
        steepest = jnp.linalg.norm(rows(slope * radius), _DUALS[ball.norm], axis=1)
        rate = jnp.where(bought > 0, bought, steepest)
        needed = jnp.where(rate > 0, share + (2 * slack - value) / rate, jnp.inf)
        left = (1 + jnp.cos(jnp.pi * k / steps)) / 2
        wanted = needed * jnp.where(margin > slack, 1, 1.001 + 0.03 * left)
        wanted = jnp.where(share > 0, jnp.clip(wanted, share / 2, 2 * share), wanted)
        wanted = jnp.clip(jnp.nan_to_num(wanted, nan=1), _LEAST, jnp.minimum(least, 1))
        wanted = wanted.astype(x.dtype)

        around = scaled(ball, per_example(wanted, x))
        stretched = offset * per_example(wanted / jnp.maximum(share, _LEAST), x)
        if ball.norm == "l1":  # Its steps stay inside the box only if they start there.
            stretched = project_offset(around, stretched, x)
        trend = _MEMORY * trend + slope
        size = (stride * left).astype(x.dtype) * spread(around.radius, x)
        return ascend(around, x, stretched, trend, size, noise), wanted, trend, best, least, needed

    zeros, unknown = jnp.zeros_like(x), jnp.full(len(x), jnp.inf, x.dtype)
    first = start, share_of(ball, start), zeros, zeros, unknown, unknown
    *_, best, least, needed = lax.fori_loop(0, steps + 1, step, first)
    return best, jnp.where(jnp.isfinite(least), least, jnp.maximum(needed, 0))
