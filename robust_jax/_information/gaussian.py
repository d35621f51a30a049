"""Theorem 3.2 of Zhu et al. (2020), corrected: a linear bit on a mixture of two Gaussians."""

import dataclasses
import math

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy.special import ndtr
from scipy.stats import bernoulli

from .._core.arrays import check_data
from .._core.messages import InputError
from .._core.threat import Ball, check_points, flat_fixed, flat_radius

_DUALS = {"linf": 1, "l2": 2, "l1": np.inf}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GaussianVulnerability:
    """Exact values for the encoder and classifier sign(w · x).

    Attributes:
        risk: Its error rate.
        adversarial_risk: Its error rate under the worst attack.
        gap: The second less the first.
        vulnerability: The nats that the worst attack takes from its clean ln 2.
        lower: The theorem's lower bound on `vulnerability`, from `gap` alone.
        upper: Its upper bound.
    """

    risk: float
    adversarial_risk: float
    gap: float
    vulnerability: float
    lower: float
    upper: float


def gaussian_vulnerability(
    w: ArrayLike, mean: ArrayLike, covariance: ArrayLike, ball: Ball
) -> GaussianVulnerability:
    """Risk and vulnerability of sign(w · x), for y = ±1 at even odds and x ~ N(y mean, covariance).

    Of `w` and `-w`, the risks are those of the better classifier.

    Args:
        w, mean: Of shape (d,).
        covariance: Of shape (d, d).
        ball: The attacker, with `bounds=None`.

    Examples:
        >>> found = rj.gaussian_vulnerability([1], [1], [[1]], rj.Ball("l2", 0.5, bounds=None))
        >>> print(f"{found.lower:.4f} <= {found.vulnerability:.4f} <= {found.upper:.4f}")
        0.0113 <= 0.0295 <= 0.0456
    """
    named = {"w": w, "mean": mean, "covariance": covariance}
    weights, centre, spread = (check_data(k, v).astype(np.float64) for k, v in named.items())
    if weights.ndim != 1 or centre.shape != weights.shape or spread.shape != 2 * weights.shape:
        raise InputError(
            "w, mean and covariance must have shapes (d,), (d,) and (d, d), not "
            f"{weights.shape}, {centre.shape} and {spread.shape}."
        )
    if isinstance(ball, Ball) and ball.bounds is not None:
        raise InputError("A Gaussian fills all of space, so give the Ball bounds=None.")
    point = check_points("mean", centre[None], ball)
    radius = flat_radius(ball, point) * ~flat_fixed(ball, point)
    slack = 1e-6 * np.abs(spread).max()
    if np.abs(spread - spread.T).max() > slack or np.linalg.eigvalsh(spread)[0] < -slack:
        raise InputError(
            "covariance must be symmetric and positive semi-definite. For a factor L, pass L @ L.T."
        )
    variance = weights @ spread @ weights
    if variance <= 0:
        raise InputError("w · x must vary. Give a non-zero w and a positive definite covariance.")
    margin = abs(weights @ centre) / math.sqrt(variance)
    reach = np.linalg.norm(radius * weights, _DUALS[ball.norm]) / math.sqrt(variance)
    risk, adversarial = float(ndtr(-margin)), float(ndtr(reach - margin))
    gap, near_boundary = adversarial - risk, adversarial - float(ndtr(-margin - reach))

    def lost(moved: float) -> float:
        """The entropy that a fair bit loses when this much mass moves to one side."""
        return math.log(2) - float(bernoulli.entropy(0.5 - min(moved, 0.5)))

    return GaussianVulnerability(
        risk, adversarial, gap, lost(near_boundary / 2), lost(gap / 2), lost(gap)
    )
