"""Random starts and ascent steps for each norm, as offsets from the clean input."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.keys import sampled
from .._core.projections import row_sum
from .._core.threat import Ball, box, movable, per_example, project_offset, rows, spread


def random_offset(key: Array, ball: Ball, x: Array) -> Array:
    """Uniform in the ball, before the box is applied."""
    (n, d), free = rows(x).shape, movable(ball, x)

    def among_free(draw: Array) -> Array:
        return draw if free is None else draw.at[:, :d].multiply(rows(free))

    if ball.norm == "linf":
        unit = sampled(jax.random.uniform, key, (n, d), x.dtype, -1, 1)
    elif ball.norm == "l2":
        # Dropping two coordinates of a point on the sphere (one for L1) fills the ball evenly.
        draw = among_free(sampled(jax.random.normal, key, (n, d + 2), x.dtype))
        unit = draw[:, :d] / jnp.sqrt(row_sum(draw**2))
    else:
        draw = among_free(sampled(jax.random.laplace, key, (n, d + 1), x.dtype))
        unit = draw[:, :d] / row_sum(jnp.abs(draw))
    return unit.reshape(x.shape) * spread(ball.radius, x)


def _usable(gradient: Array, fallback: Array) -> Array:
    """The gradient scaled to a largest entry of 1, or `fallback` where it says nothing."""

    def largest(values: Array) -> Array:
        return per_example(jnp.max(jnp.abs(rows(values)), axis=1), values)

    # Without the barrier XLA merges a constant factor of the gradient into later squares,
    # which then under- or overflow.
    gradient = lax.optimization_barrier(gradient)
    gradient = jnp.clip(jnp.where(jnp.isnan(gradient), 0, gradient), -1e37, 1e37)
    top, fallback_top = largest(gradient), largest(fallback)
    divisor = jnp.where(top > 0, top, jnp.where(fallback_top > 0, fallback_top, 1))
    return jnp.where(top > 0, gradient, fallback) / divisor


def _signs(gradient: Array, fallback: Array) -> Array:
    """The steepest L∞ direction. It needs no scaling, and so is far cheaper than `_usable`."""
    # A sum is far quicker than `any`. In a row that is all 0 or has a NaN, the silent fall back.
    sound = per_example(jnp.abs(rows(gradient)).sum(axis=1) > 0, gradient)
    direction = jnp.where(sound | (jnp.abs(gradient) > 0), gradient, fallback)
    return jnp.where(direction > 0, 1, jnp.where(direction < 0, -1, 0)).astype(gradient.dtype)


def ascend_in_box(
    low: Array, high: Array, point: Array, gradient: Array, step_size: Array, fallback: Array
) -> Array:
    """The L∞ step of `ascend` for a point, once the corners of ball ∩ box are known."""
    point += step_size * _signs(gradient, fallback)
    return jnp.where(point < low, low, jnp.where(point > high, high, point))  # Quicker than clip.


def ascend(
    ball: Ball, x: Array, offset: Array, gradient: Array, step_size: Array, fallback: Array
) -> Array:
    """One step, of at most `step_size` in the ball's norm, that stays in ball ∩ box."""
    if ball.norm == "linf":
        return project_offset(ball, offset + step_size * _signs(gradient, fallback), x)
    low, high = box(ball, x)
    if blocks := ball.bounds is not None or ball.fixed is not None:
        room = jnp.where(gradient > 0, high - x, x - low)
        gradient = jnp.where(room > 0, gradient, 0)
    direction = _usable(gradient, fallback)
    if ball.norm == "l2":
        # A feature that has reached the box is still pushed against it, but uses up no step.
        free = jnp.where(jnp.sign(direction) * offset < room, direction, 0) if blocks else direction
        length = per_example(jnp.sqrt(row_sum(rows(free) ** 2)), x)
        return project_offset(ball, offset + step_size * direction / jnp.maximum(length, 1e-6), x)
    # The steepest L1 step changes one coordinate, and stalls once the box blocks it. Head
    # instead for the best corner of ball ∩ box (Frank-Wolfe): the projection of a far point.
    radius = spread(ball.radius, x)
    corner = project_offset(ball, 1e6 * radius * direction, x)
    distance = per_example(row_sum(jnp.abs(rows(corner - offset))), x)
    share = jnp.minimum(step_size / jnp.where(distance > 0, distance, 1), 1)
    return offset + share * (corner - offset)
