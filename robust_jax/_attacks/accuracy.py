"""A classifier's accuracy under the worst of several attacks."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import betaincinv

from .._core.arrays import are_probabilities
from .._core.callables import Encode, Traced, as_traced
from .._core.messages import Progress
from .campaign import Campaign
from .repair import Sites, StandIn

_ROUNDS = 5
_RIVALS, _MOST_CLASSES = 3, 50
# The closest examples are pursued a group at a time, until a whole group survives.
_GROUP_SHARE, _LEAST_GROUP = 0.05, 128
_AHEAD = 30  # A guess at the gradients that a survivor has yet to meet, for the progress bar.
_HUGE = 1e30
WIDENING = {"linf": 2.0, "l2": 8.0, "l1": 16.0}
# A round must fell this share of all examples to earn another.
_WORTH_A_ROUND = 0.001
# Signs of masking, as shares of the examples that gradients were tried on or left standing.
_BLIND, _SEARCHED = 0.05, 0.05
_LONG = 3e8  # Gradients times the values in an example.
REPAIRED = "miss attacks that repaired derivatives find"
MASKED = (
    "The model's gradients {}, so they look masked. It was attacked with repaired derivatives and "
    "without any too, but its robust accuracy may still be lower than reported. If it returns "
    "probabilities, return logits."
)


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
        masked: Whether the gradients look masked, in which case `robust` is less sure.
        survived: A boolean for each example: whether it counts in `robust`. For a `Stochastic`
            model it is the share of draws that are right at `x_adv`.
    """

    clean: float
    robust: float
    x_adv: np.ndarray = dataclasses.field(repr=False)
    interval: tuple[float, float]
    pgd: float
    masked: bool
    survived: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool), repr=False)


def evaluate(
    campaign: Campaign,
    pgd_steps: int,
    step_size: Any,
    progress: Progress | None,
    earlier: np.ndarray | None = None,
    repair: bool = True,
) -> tuple[RobustAccuracy, str | None]:
    """The result, and any sign of masking. `earlier` are points of the ball to try after PGD."""
    ball, report = campaign.ball, progress or (lambda done, total: None)
    clean = after_pgd = float(campaign.standing.mean())
    sign, ahead = None, 3 * _AHEAD

    def tell() -> None:
        report(int(campaign.spent), int(campaign.spent) + ahead * int(campaign.standing.sum()) + 1)

    campaign.after_batch = tell
    if np.any(ball.radius):
        logits = campaign.logits.copy()
        size = ball.radius / 4 if step_size is None else step_size
        campaign.on_all(campaign.pgd(size, pgd_steps))
        after_pgd = float(campaign.standing.mean())
        if earlier is not None:
            campaign.try_points(earlier)
        sites = functools.cache(campaign.sites)
        if campaign.budget < math.inf:
            _repair_early(campaign, sites)
        tried = campaign.standing.sum()
        campaign.on_all(campaign.apgd(30, None, WIDENING[ball.norm]))
        if campaign.blind.sum() > _BLIND * tried:
            sign = "are zero or NaN"
        elif tried and are_probabilities(logits):
            sign = "come from probabilities, which saturate"
        ahead = _AHEAD
        sign = _pursue(campaign, sign, sites if repair else None)
    report(int(campaign.spent) + 1, int(campaign.spent) + 1)
    robust, interval = float(campaign.standing.mean()), clopper_pearson(campaign.standing)
    fields = campaign.x_adv, interval, after_pgd, bool(sign), campaign.standing
    return RobustAccuracy(clean, robust, *fields), sign


def _pursue(campaign: Campaign, sign: str | None, sites: Callable[[], Sites] | None) -> str | None:
    """The costly attacks, on the examples that are close. Returns any sign of masking."""
    wide, order = WIDENING[campaign.ball.norm], campaign.closest()
    # Without a gradient, a wide margin says nothing about how close an example is.
    order = order[np.argsort(~campaign.blind[order], kind="stable")]
    classes = wrong_classes(campaign)
    rivals, tried = classes[:_RIVALS].copy(), 0
    for group in _groups(campaign, order):
        rivals[:, group] = _ranked(campaign, classes, group, wide)[:_RIVALS]
        campaign.on_all(campaign.apgd(30, rivals[0], wide), group)
        tried += campaign.standing[group].sum()
        campaign.by_search += campaign.on_all(campaign.search(100), group)
        if not sign and campaign.standing[group].all():
            break

    for _ in range(_ROUNDS):
        before = campaign.standing.sum()
        for target, widening in ((None, 2 * wide), *((t, wide) for t in rivals), (rivals[0], 1.0)):
            campaign.on_closest(campaign.apgd(100, target, widening))
        campaign.by_search += campaign.on_closest(campaign.search(1000))
        if campaign.by_search > max(_SEARCHED * tried, 2):
            sign = sign or "miss attacks that a random search finds"
        if sign and sites:  # First, since it costs far less than finite differences.
            sign, sites = _repair(campaign, sites, sign), None
        if sign:
            campaign.on_closest(campaign.apgd(5, None, 1.0, differences=True))
        if before - campaign.standing.sum() <= _WORTH_A_ROUND * len(campaign.y):
            break
    return _repair(campaign, sites, sign) if sites else sign


def _repair(campaign: Campaign, sites: Callable[[], Sites], sign: str | None) -> str | None:
    """Attacks through stand-ins, if gradients may have misled. Returns any sign of masking."""
    standing, wide = campaign.standing.sum(), WIDENING[campaign.ball.norm]
    # Beside long work, compiling a stand-in for a trial costs nothing to speak of.
    worth_a_trial = campaign.by_search or campaign.spent * campaign.x[0].size > _LONG
    # In other norms the search is too weak to show that gradients have missed something.
    worth_a_trial = worth_a_trial or campaign.ball.norm != "linf"
    if (
        not standing
        or not len(sites().sizes)
        or not (sign or worth_a_trial or sites().suspect.any())
    ):
        return sign
    stand_ins = sites().stand_ins()
    if not sign:
        # A short trial, since many a model with honest gradients saturates somewhere.
        few = campaign.closest()[: campaign.unit]
        trials = (campaign.apgd(15, None, wide, each) for each in stand_ins[:2])
        if not any(campaign.on_all(trial, few) for trial in trials):
            return None
    classes = wrong_classes(campaign)
    for _ in range(_ROUNDS):
        before = campaign.standing.sum()
        for stand_in in stand_ins:
            for group in _groups(campaign, campaign.closest()):
                campaign.on_all(campaign.apgd(30, None, wide, stand_in), group)
                rival = classes[0].copy()
                rival[group] = _ranked(campaign, classes, group, wide, stand_in)[0]
                campaign.on_all(campaign.apgd(50, rival, wide, stand_in), group)
                if campaign.standing[group].all():
                    break
        if before - campaign.standing.sum() <= _WORTH_A_ROUND * len(campaign.y):
            break
    if standing - campaign.standing.sum() > max(_SEARCHED * standing, 2):
        return sign or REPAIRED
    return sign


def _repair_early(campaign: Campaign, sites: Callable[[], Sites]) -> None:
    """A small budget would be gone before `_repair`, so stand-ins go on while they fell many."""
    rows, wide = campaign.closest(), WIDENING[campaign.ball.norm]
    for stand_in in sites().stand_ins()[:2] if len(rows) and sites().suspect.any() else ():
        rows = campaign.closest()[::-1]
        for batch in np.split(rows, range(campaign.unit, len(rows), campaign.unit)):
            if 4 * campaign.on_all(campaign.apgd(10, None, wide, stand_in), batch) <= len(batch):
                break


def wrong_classes(campaign: Campaign) -> np.ndarray:
    """Shape (classes, n), from the likeliest."""
    right = np.arange(campaign.logits.shape[1]) == campaign.y[:, None]
    order = np.argsort(np.where(right, np.inf, -campaign.logits), axis=1, kind="stable")
    return order[:, : min(right.shape[1] - 1, _MOST_CLASSES)].T


def _groups(campaign: Campaign, order: np.ndarray) -> list[np.ndarray]:
    size = int(max(2 * campaign.unit, _GROUP_SHARE * len(campaign.y), _LEAST_GROUP))
    return np.split(order, range(size, len(order), size))


def _finite(logits_fn: Traced, x: Array) -> Any:
    logits = logits_fn(x)
    if not isinstance(logits, Array) or not jnp.issubdtype(logits.dtype, jnp.floating):
        return logits
    return robust_jax_finite(logits)


@jax.jit  # A stand-in knows it by this name, and leaves it alone.
def robust_jax_finite(logits: Array) -> Array:
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    # Two infinite logits have no order, and stay for the checks to refuse.
    infinite = jnp.isposinf(logits).sum(-1, keepdims=True)
    ranked = (infinite <= 1) & (logits.max(-1, keepdims=True) > -jnp.inf)
    return jnp.where((jnp.abs(logits) > _HUGE) & ranked, jnp.sign(logits) * _HUGE, logits)


def with_finite_logits(logits_fn: Encode) -> Encode:
    """Turns the infinity of a masked or certain class into a number that can be subtracted."""
    return Partial(_finite, as_traced(logits_fn))


def _ranked(
    campaign: Campaign,
    classes: np.ndarray,
    group: np.ndarray,
    wide: float,
    stand_in: StandIn | None = None,
) -> np.ndarray:
    """Attacks towards each of these wrong classes briefly, and sorts them by how close they came.

    The class with the highest logit is often not the easiest to reach.
    """
    reached = np.zeros((len(classes), len(group)), np.float32)
    steps = min(max(50 // len(classes), 2), 5)
    for k, target in enumerate(classes):
        campaign.on_all(campaign.apgd(steps, target, wide, stand_in), group)
        reached[k] = campaign.log_odds[group]
    return np.take_along_axis(classes[:, group], np.argsort(-reached, axis=0, kind="stable"), 0)


def clopper_pearson(successes: np.ndarray) -> tuple[float, float]:
    """Shares in place of booleans vary less, so that it is then wider than it need be."""
    return share_interval(float(successes.sum()), len(successes))


def share_interval(k: float, n: int) -> tuple[float, float]:
    low = betaincinv(k, n - k + 1, 0.025) if k else 0
    high = betaincinv(k + 1, n - k, 0.975) if k < n else 1
    return float(low), float(high)
