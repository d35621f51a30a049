"""How many examples to take at once: few on a CPU, and on an accelerator what its memory holds."""

import contextlib
import math

import jax
import numpy as np
from jax import Array

from .._core.callables import Traced
from .cpu import on_a_cpu
from .devices import device_count

MOST = 4096
MOST_TO_TRAIN = 256  # The learning rates are not tuned for more.
_ODD = 13  # A batch size that no weight is likely to share.
_UNKNOWN_BYTES = 2**33
_COPIES = 16  # Of each input, in an attack's state.
_HEADROOM = 4  # For the backward pass, the weights, and the compiler's scratch space.
_GROWTH = 8


def device_bytes() -> int:
    """What JAX may use of each accelerator. Hosts must all choose the same sizes, so none asks."""
    known = jax.local_devices()[0].memory_stats() if jax.process_count() == 1 else None
    return (known or {}).get("bytes_limit", _UNKNOWN_BYTES)


@jax.jit
def _residuals(model: Traced, x: Array) -> object:
    return jax.tree.leaves(jax.vjp(model, x)[1])


def gradient_bytes(model: Traced, x: Array | np.ndarray) -> float:
    """What a forward pass keeps for the gradient, for each example."""
    kept = _residuals.eval_shape(model, jax.ShapeDtypeStruct((_ODD, *x.shape[1:]), x.dtype))
    own = (a for a in kept if a.shape[:1] == (_ODD,))
    # An empty one stands for what a foreign function keeps: see `keeping`.
    return sum(math.prod(filter(None, a.shape)) * a.dtype.itemsize for a in own) / _ODD


def at_once(model: Traced, x: np.ndarray, on_cpu: int, most: int = MOST, copies: int = 1) -> int:
    """Examples like `x`, if each takes the memory of so many `copies` of its gradient."""
    if on_a_cpu():
        return on_cpu
    one = x[:1]
    each = 64 * one.nbytes  # A guess, for a model that has no gradient.
    with contextlib.suppress(NotImplementedError, TypeError, ValueError):
        each = int(gradient_bytes(model, one)) + _COPIES * one.nbytes
    fitting = max(device_bytes() // (_HEADROOM * copies * each), 1)
    return min(2 ** int(math.log2(fitting * device_count())), most)


def covering(count: int, least: int, most: int) -> int:
    """A batch for so many examples, from so few sizes that little is compiled."""
    size = least
    while size < count:
        size *= _GROWTH
    return min(size, most)
