"""Settling the examples that plain bounds leave open: by attacks, and then by branching."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .._attacks.accuracy import evaluate, with_finite_logits
from .._attacks.campaign import PGD_STEPS, Campaign
from .._attacks.margins import margins
from .._backend import lanes
from .._backend.batches import in_batches
from .._core.callables import Traced, as_traced
from .._core.messages import InputError, Progress, Stages
from .._core.threat import Ball, flat_fixed, flat_radius
from .branching import Outcome, by_units
from .halving import MOST_INPUTS, by_inputs
from .tuning import Size, size_of

# Sub-problems for one example: by default in a command, and in the first round.
IN_COMMANDS, _FIRST_ROUND = 1024, 512
_PATIENCE, _MANY = 16, 256
_ROOT_BUDGET, _BOX_BUDGET = 2e10, 1e6  # Multiplications to narrow a layer, as in `margin_bounds`.
_MOST_WORK, _MOST_LAYERS = 1e10, 8


@dataclasses.dataclass
class Verdicts:
    """As in `CertifiedAccuracy`, with the `rounds` that each example had and its `worst` bound."""

    proved: np.ndarray
    broken: np.ndarray
    spent: np.ndarray
    rounds: np.ndarray
    worst: np.ndarray

    @classmethod
    def of(cls, proved: np.ndarray, broken: np.ndarray) -> "Verdicts":
        spent, rounds = np.zeros((2, len(proved)), int)
        return cls(proved.copy(), broken.copy(), spent, rounds, np.full(len(proved), np.inf))

    @property
    def open(self) -> np.ndarray:
        return ~self.proved & ~self.broken


def is_small(model: Traced, x: np.ndarray, ball: Ball) -> bool:
    """Whether an example's first bounds take about a second, and compiling about a minute."""
    size = size_of(model, x[:1], ball)
    return size.layers <= _MOST_LAYERS and size.units * size.multiplications <= _MOST_WORK


def has_gradients(model: Traced, x: np.ndarray) -> bool:
    """Attacks and branching need them. Intervals do not, and so pass dilated pooling."""
    try:
        jax.eval_shape(jax.grad(lambda point: model(point).sum()), x[:1])
    except NotImplementedError:
        return False
    return True


def attack(
    found: Verdicts,
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    logits: np.ndarray,
    progress: Progress,
) -> dict[int, np.ndarray]:
    """Marks the open examples that fall, and returns their points."""
    if not len(rows := np.flatnonzero(found.open)):
        return {}
    finite = as_traced(with_finite_logits(model))
    campaign = Campaign(jax.random.key(0), finite, x[rows], y[rows], ball, logits[rows])
    # A model that gives NaN near one example can still be proved at the others.
    with contextlib.suppress(InputError):
        evaluate(campaign, PGD_STEPS, None, progress)
    fell = ~campaign.standing
    found.broken[rows[fell]] = True
    return dict(zip(rows[fell], campaign.x_adv[fell], strict=True))


def branch(
    found: Verdicts,
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    most: int,
    *,
    patient: bool,
    progress: Progress | None,
    changed: Callable[[], None] = lambda: None,
    together: bool = False,
) -> dict[int, np.ndarray]:
    """Changes `found`, going on from where it stands, and returns the points that break examples.

    A cheap round takes the widest margins first. What is left of `most` goes to a second, which
    takes the nearest misses first. Unless it is `patient`, a run of failures ends a round.
    `together` is as for `lanes.in_order`.
    """
    search, points = _Search(model, ball, x, most), {}
    lead = np.asarray(margins(jnp.asarray(in_batches(model, x)), jnp.asarray(y)))
    report = Stages(progress, [1, 5] if most > _FIRST_ROUND else [1])

    def searched(row: int, number: int) -> Outcome | None:
        if found.rounds[row] >= number:
            return None
        budget = min(most, _FIRST_ROUND) if number == 1 else most - found.spent[row]
        return search(x[row : row + 1], int(y[row]), budget, tuned=number > 1)

    for number in range(1, 2 + (most > _FIRST_ROUND)):
        # The rows of a round, and their order, must not depend on how far it has got.
        rows = np.flatnonzero(found.open | (found.rounds >= number))
        worst = found.worst[rows] if number > 1 else np.zeros(len(rows))
        rows, failures = rows[np.lexsort((lead[rows], worst))], 0
        jobs = [lanes.Job(functools.partial(searched, row, number)) for row in rows.tolist()]
        with lanes.in_order(jobs, together) as outcomes:
            for done, (row, outcome) in enumerate(zip(rows.tolist(), outcomes, strict=True)):
                report[number - 1](done, len(rows))
                if outcome:
                    _record(found, row, number, outcome)
                    if outcome.point is not None:
                        points[row] = outcome.point
                    changed()
                settled = not found.open[row] and found.rounds[row] == number
                failures = 0 if settled else failures + 1
                if failures == _PATIENCE and not patient:
                    if done < _PATIENCE:  # The likeliest have all failed.
                        report[-1](1, 1)
                        return points
                    break
    report[-1](1, 1)
    return points


def _record(found: Verdicts, row: int, number: int, outcome: Outcome) -> None:
    found.proved[row], found.broken[row] = outcome.proved, outcome.point is not None
    found.spent[row] += outcome.spent
    found.rounds[row] = number
    if number == 1:
        found.worst[row] = outcome.worst


class _Search:
    """Units are split first. If the inputs are few, those get half of the sub-problems."""

    def __init__(self, model: Traced, ball: Ball, x: np.ndarray, most: int) -> None:
        self.model, self.ball = model, ball
        # Some of so many examples will reach the second round, so both share one program.
        self.tunable = most > _FIRST_ROUND and len(x) >= _MANY
        movable = ((flat_radius(ball, x) > 0) & ~flat_fixed(ball, x)).sum()
        self.halves = ball.norm == "linf" and movable <= MOST_INPUTS
        self.size: Size = size_of(model, x[:1], ball)

    def __call__(self, x: np.ndarray, y: int, most: int, tuned: bool) -> Outcome:
        model, found = self.model, Outcome(False, None, 0)
        # With one layer of units, there is nothing before it to tune.
        tuning = tuned if (tuned or self.tunable) and self.size.layers > 1 else None
        if self.size.units:
            rivals, share = np.delete(np.arange(self.size.outputs), y), most // (1 + self.halves)
            found = by_units(model, x, y, self.ball, rivals, share, _ROOT_BUDGET, tuning)
        if self.halves and not found.proved and found.point is None:
            more = by_inputs(model, x, y, self.ball, most - found.spent, _BOX_BUDGET)
            found = dataclasses.replace(more, spent=found.spent + more.spent, worst=found.worst)
        # It was judged in another compiled program, which may round differently.
        if found.point is not None and in_batches(model, found.point[None]).argmax() == y:
            return dataclasses.replace(found, point=None)
        return found
