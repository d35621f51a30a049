"""Entropies of discrete distributions, in nats and on the host."""

import numpy as np
from jax.typing import ArrayLike
from scipy.special import entr


def entropy(counts: ArrayLike) -> float:
    shares = np.asarray(counts, np.float64)
    return float(entr(shares / shares.sum()).sum())


def binary_entropy(share: float) -> float:
    return entropy(np.array([share, 1 - share]))
