"""An encoder that is made to be trained on interval bounds."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ._conv import HalvingConv, is_image

# Such small weights give small sums, which a few steps on the bias would turn off for good.
_ALIVE = nn.initializers.constant(0.3)


def _keeping_widths(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """An interval leaves the layer about as wide as it came (Shi et al. 2021)."""
    return jax.random.normal(key, shape, dtype) * math.sqrt(2 * math.pi) / math.prod(shape[:-1])


class IntervalEncoder(nn.Module):
    """The default encoder of the "certified" objective. It has no normalisation.

    Images of at least 8×8 pass through two 4×4 stride-2 convolutions, and other inputs through a
    dense layer. A dense layer follows. Its ReLU gives the code, so that a head's first layer is
    the only one between two intervals.

    Attributes:
        width: Channels of the first convolution. The second doubles it.
        features: Size of the code, and of each dense layer.
        centred: Whether to map pixels from [0, 1] to [-2, 2] first.
    """

    width: int = 16
    features: int = 256
    centred: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = 4 * x - 2 if self.centred else x
        dense = functools.partial(
            nn.Dense, self.features, kernel_init=_keeping_widths, bias_init=_ALIVE
        )
        if is_image(x.shape[1:]):
            for i in (1, 2):
                x = nn.relu(
                    HalvingConv(self.width * i, name=f"conv{i}", kernel_init=_keeping_widths)(x)
                )
        else:
            x = nn.relu(dense(name="hidden")(x.reshape(x.shape[0], -1)))
        return nn.relu(dense(name="code")(x.reshape(x.shape[0], -1)))
