"""Looking at the kernels of an `Encoder`'s second layer."""

import flax.linen as nn
from jax import Array

from ._conv import conv_stack
from ._encoders import Encoder


class SecondLayer(nn.Module):
    """Takes the variables of `encoder`, and gives its second layer's activations."""

    width: int
    batch_norm: bool
    centred: bool

    @classmethod
    def of(cls, encoder: Encoder) -> "SecondLayer":
        return cls(encoder.width, encoder.batch_norm, encoder.centred)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = 4 * x - 2 if self.centred else x
        return conv_stack(x, self.width, None, self.batch_norm, train=False, layers=2)
