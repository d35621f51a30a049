"""The simplest encoder."""

import flax.linen as nn
from jax import Array


class LinearEncoder(nn.Module):
    """One matrix, from inputs of any shape to (n, features). None gives the flattened input."""

    features: int | None = 64

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(x.shape[0], -1)
        return x if self.features is None else nn.Dense(self.features, False, name="code")(x)
