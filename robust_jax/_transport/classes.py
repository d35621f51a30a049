"""Checks on two weighted point sets, the positive and the negative class."""

import numpy as np
from jax.typing import ArrayLike

from .._core.arrays import check_data, is_concrete
from .._core.messages import InputError
from .problem import check_weights


def check_classes(
    positives: ArrayLike, negatives: ArrayLike, a: ArrayLike | None, b: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns host arrays, with each class's masses scaled to sum to 1."""
    x, z = check_data("positives", positives), check_data("negatives", negatives)
    if x.shape[1:] != z.shape[1:]:
        raise InputError(
            f"positives have shape {x.shape} and negatives {z.shape}. They must match after axis 0."
        )
    if not is_concrete(a, b):
        raise InputError("a or b is traced, but this needs their values. Call it outside jit.")
    p, q = check_weights("a", a, len(x)), check_weights("b", b, len(z))
    return x, z, p / p.sum(), q / q.sum()


def check_power(power: float) -> None:
    if isinstance(power, bool) or np.ndim(power) or power not in (1, 2):
        raise InputError(f"power must be 1 (for W1) or 2 (for W2 squared), not {power!r}.")
