"""Standardising columns, so that no result depends on the units of a code."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scaler:
    """Standardises the last axis."""

    mean: Array
    gain: Array

    def __call__(self, x: Array) -> Array:
        return (x - jnp.broadcast_to(self.mean, x.shape)) * jnp.broadcast_to(self.gain, x.shape)


def moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and 1 / deviation along the last axis, in float64. Constant columns get gain 0."""
    columns = x.reshape(-1, x.shape[-1])
    mean = columns.mean(axis=0, dtype=np.float64)
    deviation = columns.std(axis=0, dtype=np.float64)
    # Spread at the level of rounding is noise, which must not be blown up into a signal.
    varies = deviation > np.finfo(np.result_type(x.dtype, np.float32)).eps * np.abs(mean)
    varies &= columns.min(axis=0) != columns.max(axis=0)
    return mean, varies / np.where(varies, deviation, 1)


def fit_scaler(x: np.ndarray) -> Scaler:
    return Scaler(*(jnp.asarray(value, float) for value in moments(x)))
