"""A network for inputs in units of their own."""

import inspect
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from .._core.scaling import Scaler

Scaling = dict[str, list[float]]  # A "mean" and a "gain" for each column or channel.


def mode(module: nn.Module, train: bool) -> dict[str, Any]:
    """The keyword that sets a module's mode, if it has one."""
    names = inspect.signature(module.__call__).parameters
    return {name: train for name in ("train", "training", "is_training") if name in names}


class Standardised(nn.Module):
    """Standardises the last axis of the first input, so that attacks stay in the data's units."""

    network: nn.Module
    mean: tuple[float, ...]
    gain: tuple[float, ...]

    def __call__(self, x: Array, *others: Array, train: bool = False, **options: Any) -> Array:
        x = Scaler(jnp.array(self.mean), jnp.array(self.gain))(x)
        return self.network(x, *others, **mode(self.network, train), **options)


def standardised(module: nn.Module, scaling: Scaling | None) -> nn.Module:
    if not scaling:
        return module
    return Standardised(module, tuple(scaling["mean"]), tuple(scaling["gain"]))
