"""The most that this device does, by timing its plainest work."""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

from .harness import Peak


def _least_seconds(function: Callable[[jax.Array], jax.Array], side: int) -> float:
    matrix, compiled, times = (
        jax.random.normal(jax.random.key(0), (side, side)),
        jax.jit(function),
        [],
    )
    for _ in range(10):
        started = time.perf_counter()
        compiled(matrix).block_until_ready()
        times.append(time.perf_counter() - started)
    return min(times)


def measured() -> Peak:
    side = 2048 if jax.default_backend() == "cpu" else 8192
    usual = _least_seconds(lambda a: a @ a, side)
    exact = _least_seconds(lambda a: jnp.matmul(a, a, precision="highest"), side)
    reading = _least_seconds(lambda a: a.max(axis=1), 2 * side)
    return Peak(2 * side**3 / usual, 2 * side**3 / exact, 4 * (2 * side) ** 2 / reading)
