"""How far a set of classifiers can tell two classes apart (Cranko et al. 2019, Section 4)."""

import numpy as np
from jax.typing import ArrayLike

from .._core.checks import check_number
from .._core.messages import InputError
from .._transport import kernels, pairwise
from .._transport.kernels import Kernel
from .._transport.problem import check_classes


def distortion(
    positives: ArrayLike,
    negatives: ArrayLike,
    *,
    prior: float,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
) -> float:
    """The largest prior × E_P[h] - (1 - prior) × E_N[h] among some classifiers h: the paper's β.

    Args:
        positives: Canonical scores on the attacked positives, of shape (n, classifiers). For a
            model with any other link, pass `ProperLoss.link` of its probabilities.
        negatives: The same on the attacked negatives, of shape (m, classifiers).
        prior: The positives' share of the data.
        a: The positives' relative masses. By default equal.
        b: The negatives' relative masses. By default equal.

    Examples:
        >>> print(rj.distortion([[1.0, 0.5]], [[-1.0, 0.5]], prior=0.5))  # Two classifiers.
        1.0
    """
    prior = check_number("prior", prior, 0, 1)
    on_positives, on_negatives = _mean_scores(positives, negatives, a, b)
    return float(np.max(prior * on_positives - (1 - prior) * on_negatives))


def ipm(
    positives: ArrayLike,
    negatives: ArrayLike,
    *,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
) -> float:
    """The integral probability metric: the largest |E_P[h] - E_N[h]| among some classifiers h.

    The arguments are scores and masses, as for `distortion`.

    Examples:
        >>> print(rj.ipm([[1.0, 0.5]], [[-1.0, 0.5]]))
        2.0
    """
    on_positives, on_negatives = _mean_scores(positives, negatives, a, b)
    return float(np.max(np.abs(on_positives - on_negatives)))


def mmd(
    positives: ArrayLike,
    negatives: ArrayLike,
    *,
    kernel: Kernel | None = None,
    prior: float | None = None,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
) -> float:
    """The maximum mean discrepancy |μ_P - μ_N| between the classes' mean embeddings.

    This is the `ipm` of the kernel's unit ball. With `prior` it is that ball's `distortion`, the
    weighted |prior × μ_P - (1 - prior) × μ_N|. Each point's product with itself counts, since the
    unbiased estimate that leaves those out bounds nothing.

    Args:
        positives: One class, after any attack, of shape (n, ...).
        negatives: The other, of shape (m, ...).
        kernel: Maps flattened points of shapes (n, d) and (m, d) to their Gram matrix. By default
            the dot product, whose unit ball is the linear scores with |w| <= 1.
        prior: The positives' share of the data, for the weighted form.
        a: The positives' relative masses. By default equal.
        b: The negatives' relative masses. By default equal.

    Examples:
        >>> print(rj.mmd([[3.0, 4.0]], [[0.0, 0.0]]))
        5.0
    """
    x, z, p, q = check_classes(positives, negatives, a, b)
    if prior is not None:
        prior = check_number("prior", prior, 0, 1)
        p, q = prior * p, (1 - prior) * q
    points, signed = pairwise.flat(np.concatenate([x, z])), np.concatenate([p, -q])
    if kernel is None:
        return float(np.linalg.norm(signed @ points))
    square, scale = np.zeros(()), 0.0
    for rows in kernels.blocks(len(points)):
        products = kernels.gram(kernel, points[rows], points)
        square += signed[rows] @ products @ signed
        scale = max(scale, np.abs(products).max())
    return float(kernels.root(square, scale))


def _mean_scores(
    positives: ArrayLike, negatives: ArrayLike, a: ArrayLike | None, b: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    x, z, p, q = check_classes(positives, negatives, a, b)
    if x.ndim > 2:
        raise InputError(f"Scores must have shape (points, classifiers), not {x.shape}.")
    return p @ pairwise.flat(x), q @ pairwise.flat(z)
