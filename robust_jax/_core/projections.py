"""Euclidean projections of offsets on a norm ball intersected with a box.

Each function takes `size` = |offset| and `room`, the distance to the box in the offset's
direction, both of shape (n, d), and `radius` of shape (n, 1). It returns the projected sizes.
"""

import jax.numpy as jnp
from jax import Array, lax


def row_sum(values: Array) -> Array:
    return jnp.sum(values, axis=1, keepdims=True)


def shrink_l2(size: Array, room: Array, radius: Array) -> Array:
    """min(t * size, room) for the largest t <= 1 that fits in the ball."""

    def fit(clipped: Array) -> Array:
        free = jnp.where(clipped, 0, size)
        # Squares are taken in units of the largest entry, so they cannot under- or overflow.
        top = lax.stop_gradient(jnp.max(free, axis=1, keepdims=True))
        unit = free / jnp.where(top > 0, top, 1)
        used = row_sum((jnp.where(clipped, room, 0) / jnp.where(radius > 0, radius, 1)) ** 2)
        left = radius * jnp.sqrt(jnp.maximum(1 - used, 1e-30))
        length = left / jnp.sqrt(jnp.maximum(row_sum(unit**2), 1))
        return jnp.where(clipped, room, jnp.where(length < top, unit * length, free))

    # Clipping a coordinate frees budget for the others, so the clipped set only grows.
    def grow(state: tuple[Array, Array]) -> tuple[Array, Array]:
        clipped, _ = state
        more = fit(clipped) > room
        return clipped | more, jnp.any(more)

    # Under shard_map a loop's state must vary by device from the start, so it comes from the data.
    start = (room <= 0) & (size == size) & (radius == radius)
    clipped, _ = lax.while_loop(lambda state: state[1], grow, (start, jnp.any(start | ~start)))
    return fit(clipped)


def shrink_l1(size: Array, room: Array, radius: Array) -> Array:
    """clip(size - t, 0, room) for the smallest t >= 0 that fits in the ball."""
    bits = 8 * size.dtype.itemsize
    integer = jnp.dtype(f"int{bits}")

    def shrunk(pattern: Array) -> Array:
        return jnp.clip(size - lax.bitcast_convert_type(pattern, size.dtype), 0, room)

    # Positive floats sort as their bit patterns do. Bisecting those ends on adjacent floats
    # at any scale, and needs no sort, which XLA does slowly.
    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = low + (high - low) // 2
        fits = row_sum(shrunk(middle)) <= radius
        return jnp.where(fits, low, middle), jnp.where(fits, middle, high)

    top = lax.bitcast_convert_type(lax.stop_gradient(jnp.max(size, 1, keepdims=True)), integer)
    low, high = lax.fori_loop(0, bits - 1, halve, (0 * top, top))
    over, under = shrunk(low), shrunk(high)
    gap = row_sum(over - under)
    share = jnp.clip((radius - row_sum(under)) / jnp.where(gap > 0, gap, 1), 0, 1)
    result = lax.stop_gradient(under + share * (over - under))

    # Bisection has no useful derivative, so add a zero that has the right one: the entries
    # between their limits share equally any change in the budget.
    def change(values: Array) -> Array:
        return values - lax.stop_gradient(values)

    capped = result >= room
    free = (result > 0) & ~capped
    own = change(jnp.where(free, size, jnp.where(capped, room, 0)))
    excess = (row_sum(own) - change(radius)) / jnp.maximum(row_sum(free), 1)
    binding = row_sum(jnp.minimum(size, room)) > radius
    return result + own - jnp.where(free & binding, excess, 0)
