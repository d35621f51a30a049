"""Encoders that need no training, which a trained one has to beat."""

import flax.linen as nn
import jax
import numpy as np
from jax.tree_util import Partial
from sklearn.decomposition import PCA

import robust_jax as rj

CODE_SIZE = 64
_VARIANCE = 0.95


def untrained(module: nn.Module, variables: dict) -> rj.TrainedEncoder:
    return rj.TrainedEncoder(Partial(module.apply, variables), variables, {}, module)


def random(key: jax.Array, module: nn.Module, x: np.ndarray) -> rj.TrainedEncoder:
    # This runs once, and optimising its random-number code takes seconds.
    init = jax.jit(module.init, compiler_options={"xla_backend_optimization_level": 0})
    return untrained(module, init(key, x[:2]))


def raw() -> rj.TrainedEncoder:
    return untrained(rj.nets.LinearEncoder(None), {})


def thumbnail(x: np.ndarray, side: int) -> rj.TrainedEncoder:
    """Each channel's mean over side × side regions. It copies pixels and knows nothing else."""
    height, width, channels = x.shape[1:]
    down, across = (np.eye(side)[np.arange(n) * side // n] for n in (height, width))
    kernel = np.kron(np.kron(down, across), np.eye(channels)).astype(np.float32)
    kernel /= kernel.sum(axis=0, keepdims=True)
    module = rj.nets.LinearEncoder(kernel.shape[1])
    return untrained(module, {"params": {"code": {"kernel": kernel}}})


def pca(x: np.ndarray, keep: int = CODE_SIZE) -> rj.TrainedEncoder:
    """All but the first `keep` components are set to 0."""
    sample = x.reshape(len(x), -1)[:: -(-len(x) // 10_000)]
    found = PCA(min(CODE_SIZE, *sample.shape), random_state=0).fit(sample)
    # Standardising would magnify the faintest components, and hand them to the attacker.
    needed = np.searchsorted(np.cumsum(found.explained_variance_ratio_), _VARIANCE) + 1
    kernel = found.components_[:needed].T.copy()
    kernel[:, keep:] = 0
    module = rj.nets.LinearEncoder(kernel.shape[1])
    return untrained(module, {"params": {"code": {"kernel": kernel}}})
