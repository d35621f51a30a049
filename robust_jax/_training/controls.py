"""Encoders that need no training, which a trained one has to beat."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from sklearn.decomposition import PCA

from .._callables import Encode
from .._threat import rows
from .modules import bind, initialise

_VARIANCE = 0.95


def random_encoder(key: Array, module: nn.Module, x: np.ndarray) -> Encode:
    return bind(module, *initialise(key, module, x[:2]))


def _linear(matrix: Array, x: Array) -> Array:
    return rows(x) @ matrix


def pca_encoder(x: np.ndarray, features: int) -> Encode:
    sample = x.reshape(len(x), -1)[:: -(-len(x) // 10_000)]
    pca = PCA(min(features, *sample.shape), random_state=0).fit(sample)
    # Standardising would magnify the faintest components, and hand them to the attacker.
    needed = np.searchsorted(np.cumsum(pca.explained_variance_ratio_), _VARIANCE) + 1
    return Partial(_linear, jnp.asarray(pca.components_[:needed].T))
