"""A 2×2 convolution with fewer multiplications (Winograd 1980; Lavin and Gray 2016).

Two taps give m outputs from m + 1 products, and not 2m, once inputs and taps are mixed by small
fixed matrices. The products are across channels, so in a wide layer the mixing is cheap.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from .._backend.cpu.winograd import evaluations

# Where the polynomials are evaluated. More would cost precision, so longer sides are cut up.
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
# Mixing along both axes pays only up to this many outputs.
_FEW = 16


def _mixers(size: int) -> tuple[np.ndarray, ...]:
    """The matrices for the `size` + 1 inputs, the two taps and the `size` outputs of one axis."""
    inputs, taps, outputs = [], [], []
    for run in np.array_split(np.arange(size), -(-size // len(_POINTS))):
        m = len(run)
        for_inputs, for_taps, for_outputs = (
            evaluations(_POINTS[:m], terms) for terms in (m + 1, 2, m)
        )
        inputs.append(np.pad(np.linalg.inv(for_inputs).T, ((0, 0), (run[0], size - 1 - run[-1]))))
        taps.append(for_taps)
        outputs.append(for_outputs.T)
    return np.vstack(inputs), np.vstack(taps), block_diag(*outputs)


def _mixed(matrix: np.ndarray, values: Array) -> Array:
    """`matrix` times the leading axes of `values`, with the other axes flattened."""
    matrix = matrix.astype(values.dtype)
    product = jax.custom_jvp(lambda values: matrix @ values)
    # The same product, written so that its transpose is the plain one, which XLA runs fastest.
    product.defjvps(lambda tangent, *_: jnp.tensordot(matrix.T.copy(), tangent, (0, 0)))
    return product(values.reshape(matrix.shape[1], -1))


def convolve(x: Array, kernel: Array) -> Array:
    """(n, h + 1, w + 1, depth) and (2, 2, depth, features) to (n, h, w, features)."""
    n, h, w = len(x), x.shape[1] - 1, x.shape[2] - 1
    depth, features = kernel.shape[2:]
    if h * w <= _FEW:
        inputs, taps, outputs = map(np.kron, _mixers(h), _mixers(w))
        x = _mixed(inputs, x.transpose(1, 2, 0, 3)).reshape(-1, n, depth)
        y = x @ _mixed(taps, kernel).reshape(-1, depth, features)
        return _mixed(outputs, y).reshape(h, w, n, features).transpose(2, 0, 1, 3)
    inputs, taps, outputs = _mixers(h)
    x = _mixed(inputs, x.swapaxes(0, 1)).reshape(-1, n, w + 1, depth)
    left, right = (
        x[:, :, j : j + w].reshape(-1, n * w, depth)
        @ _mixed(taps, kernel[:, j]).reshape(-1, depth, features)
        for j in (0, 1)
    )
    return _mixed(outputs, left + right).reshape(h, n, w, features).swapaxes(0, 1)
