"""The accuracy that no attack can lower."""

import dataclasses
import math
import warnings
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import check_model, in_batches
from .._backend.converted import check_conversion
from .._backend.devices import across_devices, placed
from .._backend.procedures import fitting
from .._backend.sizes import at_once
from .._core.arrays import are_probabilities, check_data, check_labels, check_logits
from .._core.callables import Encode, Traced
from .._core.checks import check_count, check_switch
from .._core.messages import Doubt, Progress, Stages
from .._core.threat import Ball, check_dataset
from . import intervals
from .bounds import margin_bounds
from .program import program_of
from .region import Region
from .settling import Verdicts, attack, branch, has_gradients, is_small

BUDGET = 4e6  # Multiplications for one example's layer, which covers small networks whole.
_BRANCHES = 5000
_BATCH, _BACKWARD_VALUES = 128, 2**18  # On a CPU.
_MOST_BOUNDED = 1024
_ENDS = 8  # A bound keeps two ends, their middle and their rounding, forwards and backwards.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CertifiedAccuracy:
    """The result of `certified_accuracy`.

    Attributes:
        clean: Accuracy with no attack.
        certified: The share of examples that are classified rightly everywhere in the ball, by
            proof. The true robust accuracy lies between this and that of `robust_accuracy`.
        proved: Which those are, as booleans of shape (n,).
        broken: Those on which the model errs, at their point of `x_adv`. The rest are open. Without
            branching nothing is attacked, so these are wrong already.
        x_adv: That point, or for any other example the example itself.
        spent: The sub-problems that were bounded for each example.
    """

    clean: float
    certified: float
    proved: np.ndarray = dataclasses.field(repr=False)
    broken: np.ndarray = dataclasses.field(repr=False)
    x_adv: np.ndarray = dataclasses.field(repr=False)
    spent: np.ndarray = dataclasses.field(repr=False)


@procedures.scores
def certified_accuracy(
    logits_fn: Encode,
    x: ArrayLike,
    y: ArrayLike,
    ball: Ball,
    *,
    thorough: bool = False,
    branches: int | None = None,
    progress: Progress | None = None,
) -> CertifiedAccuracy:
    """Proves which examples no attack inside `ball` can get misclassified.

    Intervals bound each difference of logits, which is exact for a linear model, up to the
    allowance for rounding. A backward linear pass (Zhang et al. 2018) tries those left open.

    Args:
        logits_fn: Maps a batch to logits of shape (n, classes), as in `interval_bounds`.
        x: Inputs of shape (n, ...).
        y: Class indices of shape (n,).
        ball: Where each input may move.
        thorough: Whether to narrow every hidden unit's interval by a backward pass of its own. That
            proves more for a network that was not trained on bounds, and costs two passes for
            each unit. By default only small layers get it.
        branches: The most sub-problems for one example. The examples left open are attacked, and
            those that survive are split at their ReLUs, or at a few inputs, until every part is
            proved (Wang et al. 2021). By default a small network gets 5,000, and its least
            promising examples are left open once 16 in a row have failed. 0 is far quicker.
        progress: Called now and then with the work done and the total.

    Examples:
        >>> x, y = np.array([[1.0, 0.0], [0.1, 0.0]]), np.array([0, 0])
        >>> found = rj.certified_accuracy(lambda x: x, x, y, rj.Ball("linf", 0.25, bounds=None))
        >>> print(found.clean, found.certified, found.proved)
        1.0 0.5 [ True False]
    """
    inputs = check_dataset(x, ball, least=1)
    labels = check_labels(y, len(inputs), least_classes=1)
    model = check_model("logits_fn", logits_fn, inputs)
    logits = check_data("The output of logits_fn", in_batches(model, inputs))
    check_logits(logits, labels, "logits_fn")
    check_rules(model, inputs, ball)
    if are_probabilities(logits):
        warnings.warn(
            "logits_fn seems to return probabilities, whose bounds prove far less. Leave out the "
            "last softmax.",
            Doubt,
            stacklevel=procedures.CALLER,
        )
    budgets = None, math.inf if check_switch("thorough", thorough) else BUDGET
    if patient := branches is not None:
        most = check_count("branches", branches, least=0)
    else:
        most = _BRANCHES if is_small(model, inputs, ball) else 0
    report = Stages(progress, [1, 2, 20] if most else [1])
    proved = proofs(model, inputs, labels, ball, budgets, report[0], logits)
    right = logits.argmax(axis=1) == labels
    found, x_adv = Verdicts.of(proved, ~right), inputs.copy()
    if most and np.any(ball.radius) and has_gradients(model, inputs):
        points = attack(found, model, inputs, labels, ball, logits, report[1])
        points |= branch(
            found, model, inputs, labels, ball, most, patient=patient, progress=report[2]
        )
        for row, point in points.items():
            x_adv[row] = point
    report[-1](1, 1)
    shares = float(right.mean()), float(found.proved.mean())
    return CertifiedAccuracy(*shares, found.proved, found.broken, x_adv, found.spent)


def proofs(
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    budgets: Sequence[float | None],
    progress: Progress | None,
    logits: np.ndarray | None = None,
) -> np.ndarray:
    """Which examples are proved, by one of `margin_bounds`' budgets after another."""
    logits = in_batches(model, x) if logits is None else logits
    report = Stages(progress, [1] * len(budgets))
    right, proved = logits.argmax(axis=1) == y, np.zeros(len(x), bool)
    for stage, budget in enumerate(budgets):
        if len(left := np.flatnonzero(right & ~proved)):
            found = all_margins(model, x[left], y[left], ball, budget, report[stage])
            proved[left] = (found < 0).sum(axis=1) == logits.shape[1] - 1
        report[stage](1, 1)
    return proved


def check_rules(model: Traced, x: np.ndarray, ball: Ball) -> None:
    """Raises `NoRule` or `Unconvertible` if the model cannot be bounded.

    It costs a trace, and for a PyTorch module a comparison with its conversion.
    """
    converted = []

    def bound(x: Array) -> None:
        program = program_of(model, x)
        intervals.forward(program, Region.of(ball, x, careful=False))
        converted.append(program.converted)

    jax.eval_shape(bound, x[:1])
    if any(converted):
        check_conversion(model, x)


@across_devices("x", "y", static=("budget",), exact=True)
def _margins(model: Traced, x: Array, y: Array, ball: Ball, budget: float | None) -> Array:
    return margin_bounds(model, Region.of(ball, x), y, budget)


def all_margins(
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    budget: float | None,
    progress: Progress,
) -> np.ndarray:
    """`margin_bounds` for a whole data set, in batches of one size."""
    classes, model = jax.eval_shape(model, x[:2]).shape[-1], placed(model)
    # A backward pass holds a copy of each layer for each sum that it bounds.
    copies = 1 if budget is None else max(classes, 256 * (budget > BUDGET))
    on_cpu = min(max(_BACKWARD_VALUES // (copies * x[0].size), 1), _BATCH)
    most = at_once(model, x, on_cpu, _MOST_BOUNDED, _ENDS * copies)

    def run(size: int) -> np.ndarray:
        found = []
        for start in range(0, len(x), size):
            index = np.arange(start, start + size) % len(x)
            found.append(np.asarray(_margins(model, x[index], y[index], ball, budget)))
            progress(min(start + size, len(x)), len(x) + 1)
        return np.concatenate(found)[: len(x)]

    return fitting(run, most)[0]
