"""A random search that uses no gradient, after the Square Attack (Andriushchenko et al. 2020)."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backend.devices import across_devices
from .._core.callables import Traced
from .._core.keys import folded, sampled
from .._core.threat import Ball, box, movable, move, per_example, rows, spread
from .margins import Best

_MAX_CHANNELS = 4
# The share of an example that the first and the last proposals change.
_FIRST_SHARE, _LAST_SHARE = 0.3, 0.002


@across_devices("x", "y", "start")
def random_search(
    key: Array, logits_fn: Traced, x: Array, y: Array, ball: Ball, start: Array, queries: int
) -> Best:
    """From the offsets `start`, changes ever smaller patches and keeps what raises the margin."""
    radius, free = spread(ball.radius, x), movable(ball, x)
    low, high = (bound - x for bound in box(ball, x))

    spatial = [axis for axis in range(1, x.ndim) if x.shape[axis] > _MAX_CHANNELS]
    channels = [1 if axis in spatial else n for axis, n in enumerate(x.shape)][1:]
    squares = len(spatial) >= 2
    counts = [1, len(spatial) * squares, math.prod(channels) * squares]
    counts += [2 * x[0].size * (free is not None or not squares)]

    def propose(key: Array, offset: Array, share: Array) -> Array:
        # One draw for everything, since each takes long to compile.
        draws = sampled(jax.random.uniform, key, (len(x), sum(counts)), x.dtype)
        reach, corners, coins, places = jnp.split(draws, np.cumsum(counts[:-1]), axis=1)
        if squares:
            signs = _sign(coins).reshape(len(x), *channels) * _square(corners, x, spatial, share)
        if places.size:
            among = jnp.broadcast_to(True if free is None else free, x.shape)
            scattered = _scattered(places, among, share)
            if squares:
                # A patch on features that cannot change would waste the query.
                hit = per_example(rows((signs != 0) & among).any(axis=1), x)
                scattered = jnp.where(hit, signs * among, scattered)
            signs = scattered
        if ball.norm == "linf":
            changed = jnp.clip(jnp.where(signs == 0, offset, signs * radius), low, high)
            # A patch that is already in place would waste the query.
            same = per_example(rows(changed == offset).all(axis=1), x)
            return jnp.where(same & (signs != 0), jnp.clip(-signs * radius, low, high), changed)
        size = 0.05 ** reach[:, 0]
        bump = signs * per_example(size / _length(ball, signs), x) * radius
        changed = jnp.clip(offset + bump, low, high)
        # Shrinking stays in the box, and costs far less than projecting.
        return changed / per_example(_length(ball, changed / jnp.where(radius > 0, radius, 1)), x)

    def query(k: Array, best: Best) -> Best:
        share = _FIRST_SHARE * (_LAST_SHARE / _FIRST_SHARE) ** (k / queries)
        offset = jnp.where(k == 0, start, propose(folded(key, k), best.offset, share))
        return best.update(offset, logits_fn(move(ball, offset, x)), y)

    return lax.fori_loop(0, queries + 1, query, Best.empty(x))


def _length(ball: Ball, offset: Array) -> Array:
    """Each example's norm, but at least 1, so that dividing by it only shrinks."""
    return jnp.maximum(jnp.linalg.norm(rows(offset), 2 if ball.norm == "l2" else 1, axis=1), 1)


def _sign(draws: Array) -> Array:
    return jnp.where(draws < 0.5, -1, 1).astype(draws.dtype)


def _scattered(draws: Array, free: Array, share: Array) -> Array:
    """±1 on about `share` of each example's free features, and 0 elsewhere."""
    places, coins = jnp.split(draws, 2, axis=1)
    places = jnp.where(rows(free), places, 2)
    chosen = (places < share) | (places == places.min(axis=1, keepdims=True))
    return ((chosen & rows(free)) * _sign(coins)).reshape(free.shape)


def _square(draws: Array, x: Array, spatial: list[int], share: Array) -> Array:
    """True in a square that covers about `share` of each image."""
    inside = jnp.ones((1,) * x.ndim, bool)
    for k, axis in enumerate(spatial):
        side = jnp.maximum(jnp.round(x.shape[axis] * share ** (1 / len(spatial))), 1)
        corner = per_example(jnp.floor(draws[:, k] * (x.shape[axis] - side + 1)), x)
        along = [-1 if i == axis else 1 for i in range(x.ndim)]
        places = jnp.arange(x.shape[axis]).reshape(along)
        inside = inside & (places >= corner) & (places < corner + side)
    return inside
