"""Monge efficiency, mixup adversaries and boosting (Cranko et al. 2019, Sections 5 and 6)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._backend.devices import true_float64
from .._core.arrays import check_data, is_concrete
from .._core.checks import check_count, check_number
from .._core.messages import InputError
from . import kernels, simplex
from .kernels import Kernel
from .problem import check_classes, check_power

Adversary = Callable[[Any], Any]

_MAX_CONTRACTION_POINTS = 5000


def monge_efficiency(
    positives: ArrayLike,
    negatives: ArrayLike,
    *,
    power: int = 1,
    kernel: Kernel | None = None,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
) -> float:
    """W_power ** power between two classes: the least δ for which their attack is δ-efficient.

    Args:
        positives: One class, after any attack, of shape (n, ...).
        negatives: The other, of shape (m, ...), with n × m at most 10⁸.
        power: 1 gives W1, which the loss floors need. 2 gives W2².
        kernel: Measures distances in this kernel's feature space. By default they are Euclidean.
        a: The positives' relative masses. By default equal.
        b: The negatives' relative masses. By default equal.

    Examples:
        >>> print(rj.monge_efficiency([0.0, 1.0], [3.0, 4.0]))
        3.0
    """
    check_power(power)
    x, z, p, q = check_classes(positives, negatives, a, b)
    simplex.check_size(len(x), len(z))
    costs = kernels.distances(kernel, x, z)
    costs **= power
    return simplex.solve(costs, p, q).total(costs)


def mixup(x: ArrayLike, target: ArrayLike, *, keep: ArrayLike) -> Any:
    """keep × x + (1 - keep) × target, the paper's λ-mixup with λ = `keep`.

    Towards one target it multiplies every distance by `keep`, so `keep` = δ / W1 is δ-Monge
    efficient (Lemma 10). No ball limits the move. JAX arrays give a JAX array, and anything else
    gives NumPy's float64.

    Args:
        x: Points of shape (n, ...).
        target: One point for all, or one for each.
        keep: From 0 to 1. A traced value outside that range gives NaN.

    Examples:
        >>> print(rj.mixup([0.0, 4.0], 2.0, keep=0.25))
        [1.5 2.5]
    """
    xp = jnp if any(isinstance(each, Array) for each in (x, target, keep)) else np
    points, goal = xp.asarray(x, float), xp.asarray(target, float)
    if points.ndim == 0 or goal.shape not in ((), points.shape[1:], points.shape):
        raise InputError(
            f"target has shape {goal.shape}, but must be one example of x, of shape "
            f"{points.shape[1:]}, or one for each, of shape {points.shape}."
        )
    if is_concrete(keep):
        check_number("keep", keep, 0, 1)
    elif jnp.shape(keep):
        raise InputError(f"keep must be one number, not of shape {jnp.shape(keep)}.")
    share = xp.asarray(keep, float)
    share = xp.where((share >= 0) & (share <= 1), share, xp.nan)
    return share * points + (1 - share) * xp.broadcast_to(goal, points.shape)


def boost(adversary: Adversary, x: ArrayLike, *, rounds: int) -> Any:
    """Applies `adversary`, a function from a batch to a batch, `rounds` times (Theorem 12).

    On a JAX array the rounds are one compiled loop. Anything else is passed as NumPy's float64.

    Examples:
        >>> print(rj.boost(lambda x: x / 2, [8.0, 16.0], rounds=3))
        [1. 2.]
    """
    check_count("rounds", rounds, least=0)

    def once(points: Any) -> Any:
        moved = adversary(points)
        _check_moved(np.shape(moved), points.shape)
        return moved

    if isinstance(x, Array):
        start = x.astype(jax.eval_shape(once, x).dtype)
        return lax.fori_loop(0, rounds, lambda _, points: once(points), start)
    points = np.asarray(x, np.float64)
    for _ in range(rounds):
        points = np.asarray(once(points), np.float64)
    return points


def contraction(adversary: Adversary, x: ArrayLike, *, kernel: Kernel | None = None) -> float:
    """The largest η for which `adversary` shrinks every distance within `x` by a factor 1 - η.

    It is negative if some pair moves apart. It speaks of these points only, while boosting needs
    it to hold in every later round too. For mixup under a linear or Gaussian kernel it does.

    Args:
        adversary: A function from a batch to a batch.
        x: Both classes together, 5,000 points at most.
        kernel: Measures distances in this kernel's feature space. By default they are Euclidean.

    Examples:
        >>> print(rj.contraction(lambda x: rj.mixup(x, 0.0, keep=0.75), [0.0, 1.0, 4.0]))
        0.25
    """
    points = check_data("x", x, least=2)
    if len(points) > _MAX_CONTRACTION_POINTS:
        raise InputError(
            f"contraction compares all pairs of up to {_MAX_CONTRACTION_POINTS:,} points, and x "
            f"has {len(points):,}. Use a random subset."
        )
    # Duplicates have no ratio of distances.
    points = np.unique(points, axis=0).astype(np.float64)
    if len(points) < 2:
        raise InputError("x needs at least two different points.")
    with true_float64():
        moved = check_data("the adversary's output", adversary(points.copy()))
    _check_moved(moved.shape, points.shape)
    before, after = (kernels.distances(kernel, each, each) for each in (points, moved))
    # A kernel resolves distances only to the square root of float64's precision.
    least = 0 if kernel is None else 1e-6 * before.max()
    with np.errstate(divide="ignore"):
        resolved = np.maximum(before, after) > least
        return 1 - float(np.max(after[resolved] / before[resolved], initial=0))


def boosting_rounds(*, contraction: float, distance: float, target: float) -> int:
    """The fewest rounds J with (1 - contraction) ** J × distance <= target.

    This is equation (38) of the paper's supplement. Theorem 12 as printed asks for more.

    Args:
        contraction: The weak adversary's η, above 0 and at most 1.
        distance: W1 between the clean classes, in the space where η holds.
        target: The Monge efficiency δ to reach, above 0.

    Examples:
        >>> print(rj.boosting_rounds(contraction=0.5, distance=100, target=1))
        7
    """
    eta = check_number("contraction", contraction, 0, 1)
    distance, target = check_number("distance", distance), check_number("target", target)
    if distance <= target:
        return 0
    if eta == 1:
        return 1
    if eta == 0 or target == 0:
        raise InputError("No number of rounds is enough. contraction and target must be above 0.")
    rounds = math.ceil((math.log(distance) - math.log(target)) / -math.log1p(-eta))
    # Logarithms can round an exact power up.
    return rounds - 1 if (1 - eta) ** (rounds - 1) * distance <= target else rounds


def _check_moved(found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if found != expected:
        raise InputError(f"adversary must keep its input's shape {expected}, but gave {found}.")
