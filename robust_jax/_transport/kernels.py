"""A user's kernel, evaluated in float64, and the distances of its feature space."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

from .._backend.devices import true_float64
from .._core.messages import InputError
from . import pairwise

# Takes flattened points of shapes (n, d) and (m, d), and gives their n × m Gram matrix.
Kernel = Callable[[np.ndarray, np.ndarray], ArrayLike]

_BLOCK = 512


def blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]


def gram(kernel: Kernel, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    shapes = "points of shapes (n, d) and (m, d) to finite values of shape (n, m)"
    if not callable(kernel):
        raise InputError(
            f"kernel must be a function from {shapes}, such as "
            f"sklearn.metrics.pairwise.rbf_kernel, not {kernel!r}."
        )
    with true_float64():
        values = np.asarray(kernel(pairwise.flat(x), pairwise.flat(z)), np.float64)
    if values.shape != (len(x), len(z)) or not np.isfinite(values).all():
        found = "NaN or infinity" if values.shape == (len(x), len(z)) else f"shape {values.shape}"
        raise InputError(f"kernel must map {shapes}, but gave {found} for n={len(x)}, m={len(z)}.")
    return values


def root(squares: np.ndarray, scale: float) -> np.ndarray:
    """Norms from their squares, which only rounding may have made negative."""
    if np.min(squares) < -1e-6 * scale:
        raise InputError(
            "kernel is not positive semi-definite: it gives a negative squared distance. Pass a "
            "similarity such as sklearn.metrics.pairwise.rbf_kernel, not a distance."
        )
    return np.sqrt(np.maximum(squares, 0))


def distances(kernel: Kernel | None, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """|Φ(x_i) - Φ(z_j)| for the kernel's feature map Φ, or Euclidean distances for None."""
    if kernel is None:
        return pairwise.distance_matrix("l2", x, z)
    own, other = (
        np.concatenate([np.diag(gram(kernel, each[b], each[b])) for b in blocks(len(each))])
        for each in (x, z)
    )
    found, scale = np.empty((len(x), len(z))), max(abs(own).max(), abs(other).max())
    for rows in blocks(len(x)):
        found[rows] = root(own[rows, None] + other[None] - 2 * gram(kernel, x[rows], z), scale)
    return found
