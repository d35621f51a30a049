"""Floors on the adversarial loss of a set of classifiers (Cranko et al. 2019), and tighter ones."""

import dataclasses
import math
from collections.abc import Iterable

import jax
import numpy as np
from jax.typing import ArrayLike

from .._core.arrays import check_data, class_indices
from .._core.checks import check_number
from .._core.meshes import off_the_mesh
from .._core.messages import InputError
from .._core.threat import Ball, check_points
from .._transport import simplex
from .._transport.monge import remaining_gaps
from .losses import NAMES, ProperLoss

_GRID = 4096


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LossFloor:
    """Lower bounds on the mean adversarial loss, with tangent <= jensen <= floor.

    Attributes:
        floor: The tightest bound. No classifier in the set does better on these points.
        blunt: The loss of always answering 1/2.
        tangent: The paper's bound, which replaces the loss by a tangent.
        jensen: The bound from Jensen's inequality.
        distance: What those two were computed from. For `loss_floor`, W1 after the attack.
    """

    floor: float
    blunt: float
    tangent: float
    jensen: float
    distance: float

    @property
    def epsilon(self) -> float:
        """The least ε for which the floor shows ε-defeat: a loss of at least (1 - ε) × blunt.

        With unequal classes even a constant score beats `blunt`, so this cannot reach 0.
        """
        return max(0.0, 1 - self.floor / self.blunt)


@off_the_mesh
def loss_floor(
    x: ArrayLike, y: ArrayLike, ball: Ball, *, lipschitz: float, loss: str | ProperLoss = "log"
) -> LossFloor:
    """The adversarial loss that no `lipschitz`-smooth score can get under, for two classes.

    `tangent` is Theorem 9, corrected, at the optimal Monge adversary. `floor` applies Jensen's
    inequality to each matched pair, under the matching that gives most.

    Args:
        x: Clean points, with at most 10⁸ pairs of one from each class.
        y: Their labels, of two values. The classes may differ in size.
        ball: The attacker's budget.
        lipschitz: An upper bound on |h(x) - h(x')| / |x - x'| in the Euclidean norm, where h is
            the canonical score: for a network and the log loss, the difference of its two logits.
            A gradient norm sampled at some points is not an upper bound.
        loss: "log", "square" or "matsushita".

    Examples:
        >>> found = rj.loss_floor([-2.0, 2.0], [0, 1], rj.Ball("l2", 1, bounds=None), lipschitz=1)
        >>> print(f"{found.tangent:.4f} {found.floor:.4f} {found.blunt:.4f}")
        0.1931 0.3133 0.6931
    """
    proper, lipschitz = _as_loss(loss), check_number("lipschitz", lipschitz)
    points = check_data("x", x, least=2)
    labels = class_indices(y, len(points))
    if labels.max() > 1:
        raise InputError(
            f"loss_floor needs two classes, but y has {labels.max() + 1}. Keep two, or label one "
            "against the rest. accuracy_ceiling takes any number."
        )
    m, n = map(int, np.bincount(labels))
    simplex.check_size(n, m)
    points, prior = check_points("x", points, ball), n / (n + m)
    gaps = remaining_gaps(points[labels == 1], points[labels == 0], ball)
    masses = np.full(n, 1 / n), np.full(m, 1 / m)

    def pairwise_floor(plan: simplex.Plan) -> float:
        return plan.mass @ _jensen(proper, prior, lipschitz * gaps[plan.rows, plan.columns])

    shortest = simplex.solve(gaps, *masses)
    # Any plan gives a valid floor, so an interpolated loss is enough to choose one.
    grid = np.linspace(0, gaps.max(), _GRID)
    costs = np.interp(gaps, grid, -_jensen(proper, prior, lipschitz * grid))
    worst = simplex.solve(costs, *masses)
    w1 = shortest.total(gaps)
    found = ipm_floor(lipschitz * w1, prior=prior, loss=proper)
    floor = max(found.floor, pairwise_floor(shortest), pairwise_floor(worst))
    return dataclasses.replace(found, floor=float(floor), distance=w1)


def distortion_floor(distortion: float, *, loss: str | ProperLoss = "log") -> LossFloor:
    """The floor for classifiers whose `distortion` on attacked data is at most the one given.

    `tangent` is Theorem 2, blunt - distortion / 2. `floor` is the loss at that margin.

    Examples:
        >>> found = rj.distortion_floor(1.0)
        >>> print(f"{found.tangent:.4f} {found.floor:.4f}")
        0.1931 0.3133
    """
    proper, distortion = _as_loss(loss), check_number("distortion", distortion, -math.inf)
    tangent = max(0.0, proper.blunt - distortion / 2)
    jensen = max(tangent, float(proper.on_margin(distortion)))
    return LossFloor(jensen, proper.blunt, tangent, jensen, distortion)


def ipm_floor(distance: float, *, prior: float, loss: str | ProperLoss = "log") -> LossFloor:
    """The floor for scores whose means on the attacked classes differ by at most `distance`.

    It holds whatever bias is added to the scores. At a prior of 1/2, `tangent` is the paper's
    Corollaries 4 and 5 and Theorem 9, corrected: blunt - distance / 4.

    Args:
        distance: `ipm` for listed classifiers, R × `mmd` for a kernel's ball of radius R, or
            K × `monge_efficiency` for K-Lipschitz scores.
        prior: The positives' share of the data.
        loss: "log", "square" or "matsushita".

    Examples:
        >>> found = rj.ipm_floor(2.0, prior=0.5)
        >>> print(f"{found.tangent:.4f} {found.floor:.4f}")
        0.1931 0.3133
    """
    proper, distance = _as_loss(loss), check_number("distance", distance)
    prior = check_number("prior", prior, 0, 1)
    if prior in (0, 1):
        raise InputError("prior must be above 0 and below 1, since there are two classes.")
    tangent = max(0.0, float(proper.bayes_risk(prior)) - prior * (1 - prior) * distance)
    jensen = max(tangent, float(_jensen(proper, prior, np.asarray(distance))))
    return LossFloor(jensen, proper.blunt, tangent, jensen, distance)


def joint_defeat(distortion: float, *, losses: Iterable[str | ProperLoss] = NAMES) -> float:
    """The least ε for which Corollary 6 shows ε-defeat on all `losses` at once; 1 shows nothing.

    The distortion of canonical scores does not depend on the loss, so the attacker need not know
    which one is trained. This allows twice the distortion that the printed corollary does.

    Examples:
        >>> print(f"{rj.joint_defeat(0.1):.2f}")  # The square loss sets it: 0.05 / 0.25.
        0.20
    """
    chosen = [losses] if isinstance(losses, str | ProperLoss) else list(losses)
    if not chosen:
        raise InputError(f"losses is empty. Name some of {', '.join(NAMES)}.")
    floors = [distortion_floor(distortion, loss=loss) for loss in chosen]
    return max(0.0, *(1 - found.tangent / found.blunt for found in floors))


def _as_loss(loss: str | ProperLoss) -> ProperLoss:
    return loss if isinstance(loss, ProperLoss) else ProperLoss(loss)


def _jensen(loss: ProperLoss, prior: float, gap: np.ndarray) -> np.ndarray:
    """The least loss of one positive and one negative whose scores differ by `gap`."""
    half = gap / 2
    high = half + abs(loss.link(prior))
    low = -high
    # The loss is convex in the common bias, so bisect on its slope.
    for _ in range(64):
        bias = (low + high) / 2
        on_positive, on_negative = loss.inverse_link(-half - bias), loss.inverse_link(bias - half)
        falling = prior * on_positive > (1 - prior) * on_negative
        low, high = np.where(falling, bias, low), np.where(falling, high, bias)
    return prior * loss.on_margin(half + bias) + (1 - prior) * loss.on_margin(half - bias)
