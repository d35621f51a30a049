"""Standardising columns, so that no result depends on the units of a code."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scaler:
    """Standardises the last axis."""

    mean: Array
    gain: Array

    def __call__(self, x: Array | np.ndarray) -> Array:
        mean, gain = (jnp.broadcast_to(each, x.shape) for each in (self.mean, self.gain))
        return (jnp.asarray(x) - mean) * gain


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


def useful_spread(x: np.ndarray, norm: str, radius: ArrayLike) -> np.ndarray:
    """What to divide each column of a table by, so that its units stop mattering.

    The radius is a floor: a column that varies less than an attacker can move it is not magnified.
    """
    columns = x.shape[1]
    share = {"linf": 1, "l2": columns**-0.5, "l1": 1 / columns}[norm]
    spread = np.hypot(x.std(axis=0, dtype=np.float64), share * np.reshape(radius, -1))
    # Nor is a rare category, whose one-hot column would otherwise outweigh all the rest.
    one_hot = (np.reshape(radius, -1) == 0) & ((x == 0) | (x == 1)).all(axis=0)
    return np.where(one_hot, 0.5, np.where(spread > 0, spread, 1))


def comparable(x: np.ndarray, norm: str, radius: ArrayLike, seen: int | None = None) -> np.ndarray:
    """A table's columns brought to one scale, that of its first `seen` rows. Other shapes pass."""
    if x.ndim != 2:
        return x
    known = x[:seen]
    spread = useful_spread(known[:: -(-len(known) // 10_000)], norm, radius)
    return (x - known.mean(axis=0, keepdims=True)) / spread.astype(x.dtype)
