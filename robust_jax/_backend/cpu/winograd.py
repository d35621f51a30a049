"""A 3×3 convolution with a quarter of the multiplications (Winograd 1980; Lavin and Gray 2016).

Tiles of inputs and the kernel are mixed by small fixed matrices. Their products are across
channels, so in a wide layer the mixing is cheap. It rounds about ten times worse.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TILE = 4
_WIDE, _MANY = 64, 1024  # Channels, and places in the whole batch.
_POINTS = np.array([0, 1, -1, 2, -0.5])  # Where the polynomials are evaluated.


def evaluations(points: np.ndarray, terms: int) -> np.ndarray:
    """Of a polynomial at these points, and at infinity, which picks its leading coefficient."""
    return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])


_INPUTS, _TAPS, _OUTPUTS = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (
        np.linalg.inv(evaluations(_POINTS, _TILE + 2)).T,
        evaluations(_POINTS, 3),
        evaluations(_POINTS, _TILE).T,
    )
)


def pays(x: Array, kernel: Array) -> bool:
    fits = kernel.shape[:-2] == (3, 3) and x.dtype == jnp.float32 and min(x.shape[1:3]) >= _TILE
    return fits and min(kernel.shape[2:]) >= _WIDE and x.size // x.shape[-1] >= _MANY


def convolve(x: Array, kernel: Array, padding: tuple[tuple[int, int], ...]) -> Array:
    n, channels, features = len(x), *kernel.shape[2:]
    height, width = (size + sum(pad) - 2 for size, pad in zip(x.shape[1:3], padding, strict=True))
    down, across = -(-height // _TILE), -(-width // _TILE)
    edges = [
        (low, (tiles + 1) * _TILE - size - low, 0)
        for size, tiles, (low, _) in zip(x.shape[1:3], (down, across), padding, strict=True)
    ]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    x = x.reshape(n, down + 1, _TILE, across + 1, _TILE, channels).transpose(2, 4, 0, 1, 3, 5)
    # A tile's inputs are its own block and the first two rows and columns of the next.
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], axis=0)
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], axis=1)
    count = len(_INPUTS)
    x = jnp.matmul(_INPUTS, x.reshape(count, -1)).reshape(count, -1, channels)
    mixed = (_TAPS @ kernel.reshape(9, -1)).reshape(count, channels, features)
    y = jnp.matmul(_OUTPUTS, (x @ mixed).reshape(count, -1))
    y = y.reshape(_TILE, _TILE, n, down, across, features)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(n, down * _TILE, across * _TILE, features)
    return y[:, :height, :width]
