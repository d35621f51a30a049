"""Settling the examples that plain bounds leave open: by attacks, and then by branching."""

import dataclasses

import jax
import numpy as np

from .._attacks.accuracy import evaluate, with_finite_logits
from .._attacks.campaign import PGD_STEPS, Campaign
from .._backend.batches import in_batches
from .._core.callables import Traced, as_traced
from .._core.messages import Progress, Stages
from .._core.threat import Ball, flat_fixed, flat_radius
from .branching import Outcome, by_units
from .halving import MOST_INPUTS, by_inputs
from .tuning import units

_ROOT_BUDGET, _BOX_BUDGET = 2e10, 1e6  # Multiplications to narrow a layer, as in `margin_bounds`.


@dataclasses.dataclass
class Verdicts:
    """As in `CertifiedAccuracy`."""

    proved: np.ndarray
    broken: np.ndarray
    x_adv: np.ndarray
    spent: np.ndarray


def settle(
    found: Verdicts,
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    logits: np.ndarray,
    most: int,
    progress: Progress,
) -> None:
    """Changes `found`. `most` counts sub-problems for one example."""
    report, rows = Stages(progress, [1, 10]), np.flatnonzero(~found.proved & ~found.broken)
    if len(rows) and np.any(ball.radius):
        finite = as_traced(with_finite_logits(model))
        campaign = Campaign(jax.random.key(0), finite, x[rows], y[rows], ball, logits[rows])
        evaluate(campaign, PGD_STEPS, None, report[0])
        fell = ~campaign.standing
        found.broken[rows[fell]], found.x_adv[rows[fell]] = True, campaign.x_adv[fell]
        search = _Search(model, ball, x, most)
        for done, row in enumerate(left := rows[campaign.closest()[::-1]], 1):
            outcome = search(x[row : row + 1], int(y[row]), logits.shape[1])
            found.proved[row], found.spent[row] = outcome.proved, outcome.spent
            # It was judged in another compiled program, which may round differently.
            point = outcome.point
            if point is not None and in_batches(model, point[None]).argmax() != y[row]:
                found.broken[row], found.x_adv[row] = True, point
            report[1](done, len(left))
    report[1](1, 1)


class _Search:
    """Units are split first. If the inputs are few, those get half of the sub-problems."""

    def __init__(self, model: Traced, ball: Ball, x: np.ndarray, most: int) -> None:
        self.model, self.ball, self.most = model, ball, most
        movable = ((flat_radius(ball, x) > 0) & ~flat_fixed(ball, x)).sum()
        self.halves = ball.norm == "linf" and movable <= MOST_INPUTS
        self.splits = units(model, x[:1], ball) > 0

    def __call__(self, x: np.ndarray, y: int, classes: int) -> Outcome:
        first = Outcome(False, None, 0)
        if self.splits:
            rivals, most = np.delete(np.arange(classes), y), self.most // (1 + self.halves)
            first = by_units(self.model, x, y, self.ball, rivals, most, _ROOT_BUDGET)
        if first.proved or first.point is not None or not self.halves:
            return first
        second = by_inputs(self.model, x, y, self.ball, self.most - first.spent, _BOX_BUDGET)
        return dataclasses.replace(second, spent=first.spent + second.spent)
