"""Input gradients, which show what a model responds to."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._attacks.margins import log_odds
from .._callables import Encode, as_traced, in_batches
from .._information.bounds import donsker_varadhan
from .critic import ScaledCritic, fit_critic
from .estimate import clean_task
from .split import split_examples


def kernel_saliency(activations: Encode, x: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Shape (kernels, *x.shape): the gradient of each channel's mean activation."""

    def total(point: Array, kernel: Array) -> Array:
        return activations(point)[..., kernel].mean(axis=(1, 2)).sum()

    return np.asarray(jax.jit(jax.vmap(jax.grad(total), (None, 0)))(x, kernels))


def loss_saliency(logits_fn: Encode, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The gradient of the cross-entropy, up to a positive factor for each example."""

    def loss(point: Array) -> Array:
        # The cross-entropy's own gradient rounds to zero once the model is confident.
        return log_odds(logits_fn(point), jnp.asarray(y), jnp.full(len(y), -1)).sum()

    return np.asarray(jax.jit(jax.grad(loss))(x))


def information_saliency(
    key: Array, encode: Encode, train: np.ndarray, x: np.ndarray, steps: int
) -> np.ndarray:
    """The gradient of minus the batch's MI bound, under a critic fitted to `train`.

    It passes through the encoder only, or the map would show the critic's own input branch.
    """
    split_key, fit_key = jax.random.split(key)
    split = split_examples(split_key, len(train), batch_size=256)
    train = train[split.order]
    task, pairs = clean_task(train, in_batches(as_traced(encode), train), split)
    params = fit_critic(fit_key, task, pairs, split, steps)
    critic = ScaledCritic(params, task.scalers)
    loss = lambda point: -donsker_varadhan(critic(jnp.asarray(x), encode(point)))  # noqa: E731
    return np.asarray(jax.jit(jax.grad(loss))(x))


def roughness(maps: np.ndarray) -> float:
    """1 less the correlation of adjacent pixels: 1 for white noise, and near 0 for a smooth map."""
    maps = maps.reshape(-1, *maps.shape[-3:]).astype(np.float64)
    maps = maps - maps.mean(axis=(1, 2), keepdims=True)
    power = np.mean(maps**2, axis=(1, 2, 3))
    steps = sum(np.mean(np.diff(maps, axis=axis) ** 2, axis=(1, 2, 3)) for axis in (1, 2))
    varies = power > 0
    return float(np.mean(np.asarray(steps)[varies] / (4 * power[varies]))) if varies.any() else 0.0
