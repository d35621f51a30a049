"""Encoders: a batch of inputs to a batch of codes."""

import flax.linen as nn
from jax import Array

from .._core.messages import InputError
from ._conv import activate, conv_stack


class Encoder(nn.Module):
    """The feature extractor of Zhu et al. (2020, Table 2); the defaults are the paper's.

    Three 4×4 stride-2 convolutions and two dense layers map (n, height, width, channels),
    at least 8×8, to (n, features). Called with `layer=1`, 2 or 3, it stops at that convolution
    and gives its activations, of shape (n, height, width, channels).

    Attributes:
        width: Channels of the first convolution. The next two double it in turn.
        hidden: Size of the first dense layer.
        features: Size of the code.
        batch_norm: Whether to normalise between layers. Only `train=True` updates statistics.
        lowering: "matmul", "conv", or None for the faster on the backend. The parameters are
            the same, and the results agree to rounding.
        centred: Whether to map pixels from [0, 1] to [-2, 2] first, which speeds up training
            without batch normalisation.
    """

    width: int = 64
    hidden: int = 1024
    features: int = 64
    batch_norm: bool = True
    lowering: str | None = None
    centred: bool = False

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False, layer: int | None = None) -> Array:
        if layer not in (None, 1, 2, 3):
            raise InputError(f"layer must be 1, 2 or 3, or None for the code, not {layer!r}.")
        x = 4 * x - 2 if self.centred else x
        x = conv_stack(x, self.width, self.lowering, self.batch_norm, train, layer or 3)
        if layer:
            return x
        x = nn.Dense(self.hidden, name="hidden")(x.reshape(x.shape[0], -1))
        return nn.Dense(self.features, name="code")(activate(x, "hidden", self.batch_norm, train))


class MLPEncoder(nn.Module):
    """Two hidden layers of size `hidden`, from inputs of any shape to (n, features)."""

    hidden: int = 256
    features: int = 64

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(nn.Dense(self.hidden, name="hidden1")(x.reshape(x.shape[0], -1)))
        x = nn.relu(nn.Dense(self.hidden, name="hidden2")(x))
        return nn.Dense(self.features, name="code")(x)


class LinearEncoder(nn.Module):
    """One matrix, from inputs of any shape to (n, features). None gives the flattened input."""

    features: int | None = 64

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(x.shape[0], -1)
        return x if self.features is None else nn.Dense(self.features, False, name="code")(x)
