"""Whether an encoder's gradients show an attacker the way."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._attacks.pgd import last_iterate
from .._attacks.repair import Sites
from .._backend.batches import FEW
from .._backend.devices import across_devices
from .._core.callables import Traced, as_traced
from .._core.threat import Ball, move, project_offset, rows, spread

# As shares of the examples: those with no gradient, and those where it does worse than guessing.
_BLIND, _MISLED = 0.05, 0.25
_STEPS, _DRAWS = 8, 32

COST = FEW * (_STEPS + 1 + _DRAWS // 2)  # In gradients.


def looks_masked(key: Array, encode: Traced, x: np.ndarray, ball: Ball) -> bool:
    if not np.any(ball.radius):
        return False
    blind, misled = _shares(key, encode, x[:FEW], ball)
    return bool(blind > _BLIND or misled > _MISLED)


def unmasked(key: Array, encode: Traced, x: np.ndarray, ball: Ball) -> tuple[Traced, bool]:
    """The same codes, with repaired derivatives if those help, and whether it looked masked."""
    if not looks_masked(key, encode, x, ball):
        return encode, False
    sites = Sites.of(encode, x[:FEW])
    repaired = as_traced(sites.stand_in(1))
    helps = sites.suspect.any() and not looks_masked(key, repaired, x, ball)
    return repaired if helps else encode, True


@across_devices("x")
def _shares(key: Array, encode: Traced, x: Array, ball: Ball) -> tuple[Array, Array]:
    """Each example's attacker tries to move its code along a random direction."""
    weight_key, start_key, move_key = jax.random.split(key, 3)
    z, pull_back = jax.vjp(lambda point: rows(encode(point)).astype(x.dtype), x)
    weights = jax.random.normal(weight_key, z.shape, z.dtype)
    gradient = rows(pull_back(weights)[0])

    def gain(point: Array) -> Array:
        return jnp.sum((rows(encode(point)) - z) * weights, axis=1)

    def guess(key: Array) -> Array:
        step = jax.random.rademacher(key, x.shape, x.dtype) * spread(ball.radius, x)
        return gain(move(ball, project_offset(ball, step, x), x))

    guesses = jax.lax.map(guess, jax.random.split(move_key, _DRAWS))
    noise = 1e-3 * z.std()
    changes = jnp.abs(guesses).max(axis=0) > noise
    blind = (gradient == 0).all(axis=1) | jnp.isnan(gradient).any(axis=1)
    climbed = gain(last_iterate(start_key, gain, x, ball, _STEPS, 0.35))
    misled = guesses.max(axis=0) > 1.5 * jnp.maximum(climbed, 0) + noise
    return jnp.mean(blind & changes), jnp.mean(misled)
