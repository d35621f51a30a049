"""An encoder that is made to be trained on interval bounds."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.threat import Ball
from ._conv import HalvingConv, is_image

_RAMP, _PERIOD = 0.9, 2.2  # In tolerances.
_FINEST = 0.08  # Below this, steps cost more channels than they save width.


def _stepped(x: Array, tolerance: float) -> Array:
    """A channel for each step. Away from its ramp, a pixel's interval shrinks to a point."""
    width = _RAMP * tolerance
    starts = np.arange(tolerance, 1 - tolerance - width, _PERIOD * tolerance)
    starts = starts if len(starts) else np.array([(1 - width) / 2])
    return jnp.concatenate([jnp.clip((x - float(at)) / width, 0, 1) for at in starts], axis=-1)


class IntervalEncoder(nn.Module):
    """The default encoder of the "certified" objective.

    Images of at least 8×8 pass through two 4×4 stride-2 convolutions, and other inputs through a
    dense layer. A dense layer follows. Its ReLU gives the code, so that a head's first layer is
    the only one between two intervals.

    Attributes:
        width: Channels of the first convolution. The second doubles it.
        features: Size of the code, and of each dense layer.
        tolerance: For pixels in [0, 1], the L∞ radius to train at. From 0.08 up, each pixel is
            first coded as steps whose flat parts absorb a change of that size.
        batch_norm: Whether to normalise each layer, without which many units die. Its statistics
            are those of the last batch alone, as the objective always gives it the same one.
    """

    width: int = 16
    features: int = 256
    tolerance: float = 0.0
    batch_norm: bool = True

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        def layer(module: nn.Module, x: Array) -> Array:
            x = module(x)
            if self.batch_norm:
                x = nn.BatchNorm(not train, momentum=0.0, name=f"{module.name}_norm")(x)
            return nn.relu(x)

        if self.tolerance >= _FINEST:
            x = _stepped(x, self.tolerance)
        if is_image(x.shape[1:]):
            for i in (1, 2):
                x = layer(HalvingConv(self.width * i, name=f"conv{i}"), x)
        else:
            x = layer(nn.Dense(self.features, name="hidden"), x.reshape(x.shape[0], -1))
        return layer(nn.Dense(self.features, name="code"), x.reshape(x.shape[0], -1))


def suited(ball: Ball, pixels: bool) -> IntervalEncoder:
    tolerance = float(np.max(ball.radius)) if pixels and ball.norm == "linf" else 0.0
    return IntervalEncoder(tolerance=tolerance)
