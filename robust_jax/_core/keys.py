"""Random numbers from one key for a batch, or from a key for each of its examples.

With a key of its own, an example draws the same numbers in whichever batch it stands.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array


def _is_batch(key: Array) -> bool:
    return jax.random.key_data(key).ndim > 1


@jax.jit
def by_example(key: Array, rows: Array) -> Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, rows)


def folded(key: Array, number: Any) -> Array:
    if _is_batch(key):
        return jax.vmap(jax.random.fold_in, (0, None))(key, number)
    return jax.random.fold_in(key, number)


def sampled(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...], *more: Any) -> Array:
    """`sampler(key, shape, *more)`, where the first axis of `shape` has the examples."""
    if _is_batch(key):
        return jax.vmap(lambda own: sampler(own, shape[1:], *more))(key)
    return sampler(key, shape, *more)
