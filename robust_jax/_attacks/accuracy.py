"""A classifier's accuracy under the worst of several attacks."""

import dataclasses
import warnings
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import betaincinv

from .. import _procedures
from .._callables import Encode, check_model, in_batches
from .._checks import check_count, check_data, check_labels
from .._messages import InputError
from .._threat import Ball, check_dataset
from .campaign import PGD_STEPS, Campaign
from .pgd import check_steps

_ROUNDS = 5
_RIVALS = 3
_WIDENING = {"linf": 2.0, "l2": 8.0, "l1": 16.0}
# A round must fell this share of all examples to earn another.
_WORTH_A_ROUND = 0.001
# Signs of masking, as shares of the examples that gradients were tried on or left standing.
_BLIND, _SEARCHED = 0.05, 0.05


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RobustAccuracy:
    """Accuracies as fractions. A stronger attack could only lower `robust`.

    Attributes:
        clean: With no attack.
        robust: The share that survived every attack. Quote this one.
        x_adv: The worst point found in each example's ball. Where an example counts as broken,
            the model errs at this very point.
        interval: A 95% Clopper-Pearson interval for `robust`, over the sampling of examples.
        pgd: After cross-entropy PGD alone. For comparison with papers only.
        masked: Whether the gradients look masked, in which case `robust` may be far too high.
        survived: A boolean for each example: whether it counts in `robust`.
    """

    clean: float
    robust: float
    x_adv: np.ndarray = dataclasses.field(repr=False)
    interval: tuple[float, float]
    pgd: float
    masked: bool
    survived: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool), repr=False)


@_procedures.scores
def robust_accuracy(
    key: Array,
    logits_fn: Encode,
    x: ArrayLike,
    y: ArrayLike,
    ball: Ball,
    *,
    pgd_steps: int = PGD_STEPS,
    pgd_step_size: ArrayLike | None = None,
    batch_size: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> RobustAccuracy:
    """The share of examples that no attack in the ball could make the model misclassify.

    Every example still standing meets PGD, Auto-PGD on the cross-entropy, Auto-PGD on the margin
    to each wrong class, and a search without gradients. Longer runs then go to the examples that
    came closest to falling, for as long as some do. Masked gradients raise a `RuntimeWarning`.

    Args:
        key: Seeds the attacks.
        logits_fn: Maps a batch to logits of shape (n, classes), not to probabilities.
        x, y: Inputs of shape (n, ...), and class indices of shape (n,).
        ball: One budget for all examples.
        pgd_steps: The steps of the attack behind `pgd`.
        pgd_step_size: Their size. By default a quarter of the radius.
        batch_size: Examples attacked at once: by default 64 on a CPU and otherwise 512. It is
            halved whenever the device runs out of memory.
        progress: Called now and then with the stages done and the total.

    Examples:
        >>> x, y = jnp.array([[1.0, 0.0], [0.6, 0.5]]), jnp.array([0, 0])
        >>> ball = rj.Ball("linf", 0.1, bounds=(0, 1))
        >>> found = rj.robust_accuracy(jax.random.key(0), lambda x: x, x, y, ball)
        >>> print(found.clean, found.robust, found.survived)
        1.0 0.5 [ True False]
    """
    inputs = check_dataset(x, ball, least=1)
    step_size = check_steps(pgd_steps, pgd_step_size, inputs[:1], ball)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    labels = check_labels(y, len(inputs), least_classes=1)
    model = check_model("logits_fn", logits_fn, inputs)
    logits = check_data("The output of logits_fn", in_batches(model, inputs))
    check_logits(logits, labels, "logits_fn")
    campaign = Campaign(key, model, inputs, labels, ball, logits, batch_size)
    report, stages = progress or (lambda done, total: None), 4 + _ROUNDS
    clean, wide = float(campaign.standing.mean()), _WIDENING[ball.norm]

    campaign.on_all(campaign.pgd(ball.radius / 4 if step_size is None else step_size, pgd_steps))
    after_pgd, tried = float(campaign.standing.mean()), campaign.standing.sum()
    report(1, stages)
    campaign.on_all(campaign.apgd(30, None, wide))
    sign = None
    if np.any(ball.radius) and campaign.blind.sum() > _BLIND * tried:
        sign = "are zero or NaN"
    elif tried and logits.min() >= 0 and np.allclose(logits.sum(axis=1), 1, atol=1e-2):
        sign = "come from probabilities, which saturate"
    report(2, stages)
    rivals = _rank_rivals(campaign, logits.shape[1], wide)
    campaign.on_all(campaign.apgd(30, rivals[0], wide))
    report(3, stages)
    suspicious = max(_SEARCHED * campaign.standing.sum(), 2)
    searched = campaign.on_all(campaign.search(100))
    report(4, stages)

    for done in range(_ROUNDS):
        before = campaign.standing.sum()
        for target, widening in ((None, 2 * wide), *((t, wide) for t in rivals), (rivals[0], 1.0)):
            campaign.on_closest(campaign.apgd(100, target, widening))
        searched += campaign.on_closest(campaign.search(1000))
        if searched > suspicious:
            sign = sign or "miss attacks that a random search finds"
        if sign:
            campaign.on_closest(campaign.apgd(5, None, 1.0, differences=True))
        report(5 + done, stages)
        if before - campaign.standing.sum() <= _WORTH_A_ROUND * len(labels):
            break
    report(stages, stages)

    if sign:
        warnings.warn(
            f"The model's gradients {sign}, so they look masked and its robust accuracy may be "
            "far lower than reported. Return logits and not probabilities, and give any rounding "
            "or thresholding a straight-through gradient.",
            RuntimeWarning,
            stacklevel=_procedures.CALLER,
        )
    robust, interval = float(campaign.standing.mean()), _clopper_pearson(campaign.standing)
    return RobustAccuracy(
        clean, robust, campaign.x_adv, interval, after_pgd, bool(sign), campaign.standing
    )


def check_logits(logits: np.ndarray, labels: np.ndarray, name: str) -> None:
    if logits.ndim != 2 or logits.shape[1] < 2 or logits.dtype.kind in "biu":
        raise InputError(
            f"{name} must return floats of shape (n, classes), not {logits.dtype} of shape "
            f"{logits.shape}. For one score v of two classes, return jnp.stack([0 * v, v], axis=1)."
        )
    if labels.max() >= logits.shape[1]:
        raise InputError(
            f"labels include {labels.max()}, but the model has {logits.shape[1]} classes."
        )


def _rank_rivals(campaign: Campaign, classes: int, widening: float) -> np.ndarray:
    """Attacks towards every wrong class briefly, and returns those that came closest, by rank.

    The class with the highest clean logit is often not the easiest to reach.
    """
    reached = np.empty((classes - 1, len(campaign.y)), np.float32)
    for shift in range(1, classes):
        steps = min(max(50 // (classes - 1), 2), 5)
        campaign.on_all(campaign.apgd(steps, (campaign.y + shift) % classes, widening))
        reached[shift - 1] = campaign.log_odds
    return (campaign.y[None] + 1 + np.argsort(-reached, axis=0)[:_RIVALS]) % classes


def _clopper_pearson(successes: np.ndarray) -> tuple[float, float]:
    k, n = int(successes.sum()), len(successes)
    low = betaincinv(k, n - k + 1, 0.025) if k else 0
    high = betaincinv(k + 1, n - k, 0.975) if k < n else 1
    return float(low), float(high)
