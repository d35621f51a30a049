"""A random search that uses no gradient, after the Square Attack (Andriushchenko et al. 2020)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend.devices import across_devices
from .._core.callables import Traced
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

    def propose(key: Array, offset: Array, share: Array) -> Array:
        patch_key, size_key = jax.random.split(key)
        signs = _patch(patch_key, x.shape, share).astype(x.dtype)
        if free is not None:
            # A patch on features that cannot change would waste the query.
            hit = per_example(rows((signs != 0) & free).any(axis=1), x) & (x.ndim > 2)
            signs = jnp.where(hit, signs * free, _scattered(patch_key, free, share).astype(x.dtype))
        if ball.norm == "linf":
            changed = jnp.clip(jnp.where(signs == 0, offset, signs * radius), low, high)
            # A patch that is already in place would waste the query.
            same = per_example(rows(changed == offset).all(axis=1), x)
            return jnp.where(same & (signs != 0), jnp.clip(-signs * radius, low, high), changed)
        size = 0.05 ** jax.random.uniform(size_key, (len(x),), x.dtype)
        bump = signs * per_example(size / _length(ball, signs), x) * radius
        changed = jnp.clip(offset + bump, low, high)
        # Shrinking stays in the box, and costs far less than projecting.
        return changed / per_example(_length(ball, changed / jnp.where(radius > 0, radius, 1)), x)

    def query(k: Array, best: Best) -> Best:
        share = _FIRST_SHARE * (_LAST_SHARE / _FIRST_SHARE) ** (k / queries)
        offset = jnp.where(k == 0, start, propose(jax.random.fold_in(key, k), best.offset, share))
        return best.update(offset, logits_fn(move(ball, offset, x)), y)

    return lax.fori_loop(0, queries + 1, query, Best.empty(x))


def _length(ball: Ball, offset: Array) -> Array:
    """Each example's norm, but at least 1, so that dividing by it only shrinks."""
    return jnp.maximum(jnp.linalg.norm(rows(offset), 2 if ball.norm == "l2" else 1, axis=1), 1)


def _scattered(key: Array, free: Array, share: Array) -> Array:
    sign_key, place_key = jax.random.split(key)
    draws = jnp.where(rows(free), jax.random.uniform(place_key, rows(free).shape), 2)
    chosen = (draws < share) | (draws == draws.min(axis=1, keepdims=True))
    return (chosen.reshape(free.shape) & free) * jax.random.rademacher(sign_key, free.shape)


def _patch(key: Array, shape: tuple[int, ...], share: Array) -> Array:
    """±1 on about `share` of each example's features, and 0 elsewhere.

    In an image they form a square with one sign for each channel. Otherwise they are scattered.
    """
    sign_key, place_key = jax.random.split(key)
    spatial = [axis for axis in range(1, len(shape)) if shape[axis] > _MAX_CHANNELS]
    if len(spatial) < 2:
        return _scattered(key, jnp.ones(shape, bool), share)
    patch = jax.random.rademacher(sign_key, [1 if i in spatial else n for i, n in enumerate(shape)])
    for axis in spatial:
        side = jnp.maximum(jnp.round(shape[axis] * share ** (1 / len(spatial))), 1)
        draws = jax.random.uniform(jax.random.fold_in(place_key, axis), (shape[0],))
        corner = jnp.floor(draws * (shape[axis] - side + 1))
        corner = corner.reshape((-1,) + (1,) * (len(shape) - 1))
        along = [-1 if i == axis else 1 for i in range(len(shape))]
        places = jnp.arange(shape[axis]).reshape(along)
        patch = patch * ((places >= corner) & (places < corner + side))
    return patch
