"""Heads: codes to logits."""

import flax.linen as nn
from jax import Array

from ._conv import activate


class LinearHead(nn.Module):
    """One dense layer, from (n, features) to (n, classes)."""

    classes: int

    @nn.compact
    def __call__(self, z: Array) -> Array:
        return nn.Dense(self.classes, name="logits")(z)


class MLPHead(nn.Module):
    """One hidden layer, from (n, features) to (n, classes). The default size is the paper's.

    The code of Zhu et al. (2020) has `dropout=0.1` and `batch_norm=True`, in that order, before
    the ReLU. Both act only under `train=True`.
    """

    classes: int
    hidden: int = 200
    dropout: float = 0.0
    batch_norm: bool = False

    @nn.compact
    def __call__(self, z: Array, *, train: bool = False) -> Array:
        z = nn.Dense(self.hidden, name="hidden")(z)
        z = nn.Dropout(self.dropout, deterministic=not train)(z)
        return nn.Dense(self.classes, name="logits")(activate(z, "hidden", self.batch_norm, train))
