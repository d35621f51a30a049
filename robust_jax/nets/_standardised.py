"""A network for inputs in units of their own."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from .._scaling import Scaler
from ._encoders import Encoder


class Standardised(nn.Module):
    """Standardises the last axis of the first input, so that attacks stay in the data's units."""

    network: nn.Module
    mean: tuple[float, ...]
    gain: tuple[float, ...]

    def __call__(self, x: Array, *others: Array, train: bool = False) -> Array:
        x = Scaler(jnp.array(self.mean), jnp.array(self.gain))(x)
        if isinstance(self.network, Encoder):
            return self.network(x, train=train)
        return self.network(x, *others)
