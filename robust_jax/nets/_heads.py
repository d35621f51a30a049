"""Heads: codes to logits."""

import flax.linen as nn
from jax import Array


class LinearHead(nn.Module):
    """One dense layer, from (n, features) to (n, classes)."""

    classes: int

    @nn.compact
    def __call__(self, z: Array) -> Array:
        return nn.Dense(self.classes, name="logits")(z)


class MLPHead(nn.Module):
    """One hidden layer, from (n, features) to (n, classes). The default size is the paper's."""

    classes: int
    hidden: int = 200

    @nn.compact
    def __call__(self, z: Array) -> Array:
        z = nn.relu(nn.Dense(self.hidden, name="hidden")(z))
        return nn.Dense(self.classes, name="logits")(z)
