"""Mutual information between paired samples."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._core.arrays import check_data
from .._core.checks import check_count
from .._core.messages import InputError, Progress, Stages
from .._core.scaling import fit_scaler
from .._training.loop import Data, take
from .._training.modules import Variables
from .critic import Clean, columns, first_critic, fit_critic, score_batch
from .ranks import coded
from .split import Split, split_examples

LEAST_EXAMPLES = 20
# Within a nat of the cap, even the best critic understates by half a nat or more.
_SATURATION_MARGIN = 1.0
_LIFT, _FEW_COLUMNS = 20.0, 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MutualInformation:
    """An estimate that errs low.

    Attributes:
        nats: The Donsker-Varadhan bound, averaged over held-out batches.
        stderr: Its standard error from sampling those batches, for the critic that was fitted.
        cap: ln(batch size), the most that can be reported.
        saturated: Whether `nats` is within 1 of `cap`. If so, read it as "at least".
    """

    nats: float
    stderr: float
    cap: float
    saturated: bool


def clean_task(x: np.ndarray, z: np.ndarray, split: Split) -> tuple[Clean, Data]:
    """The task, with the scale of the training pairs, and the pairs as it reads them."""
    x_scaler, z_scaler = (fit_scaler(columns(values[: split.train])) for values in (x, z))
    dtype = jax.dtypes.canonicalize_dtype(float)
    return Clean((x_scaler, z_scaler)), (x.astype(dtype, copy=False), z.astype(dtype, copy=False))


def _jackknife_variance(scores: np.ndarray) -> float:
    """Of one batch's bound, from leaving out each example's row and column in turn."""
    n = len(scores)
    scores = scores.astype(np.float64) - scores.max()
    weights, own = np.exp(scores), np.diagonal(scores)
    rest = weights.sum() - weights.sum(axis=0) - weights.sum(axis=1) + np.exp(own)
    values = (own.sum() - own) / (n - 1) - np.log(np.maximum(rest, 1e-12))
    return float((n - 1) * values.var())


def _summarise(values: Sequence[float], variances: Sequence[float], size: int) -> MutualInformation:
    # The spread between batches is right even when an attack couples a batch's rows, but it
    # needs many batches. The jackknife works from one. Report the larger.
    between = np.var(values, ddof=1) if len(values) > 1 else 0.0
    stderr = math.sqrt(max(between, np.mean(variances)) / len(values))
    cap = math.log(size)
    nats = min(float(np.mean(values)), cap)  # Rounding can pass the cap.
    return MutualInformation(nats, stderr, cap, nats > cap - _SATURATION_MARGIN)


def held_out_estimate(
    key: Array, task: Clean, pairs: Data, params: Variables, split: Split
) -> MutualInformation:
    values, variances = [], []
    for number, index in enumerate(split.test):
        batch = take(pairs, index)
        bounds, scores, _ = score_batch(jax.random.fold_in(key, number), task, params, batch)
        values.append(float(np.asarray(bounds)[-1]))  # The last gain is 1.
        variances.append(_jackknife_variance(np.asarray(scores)))
    return _summarise(values, variances, split.test.shape[1])


@procedures.scores
def estimate_mi(
    key: Array,
    x: ArrayLike,
    z: ArrayLike,
    *,
    steps: int | None = None,
    batch_size: int = 256,
    progress: Progress | None = None,
) -> MutualInformation:
    """Estimates I(X; Z) in nats (Zhu et al. 2020, Algorithm 2 without an attacker).

    A critic is fitted to part of the pairs, its checkpoint is chosen on a second part, and it is
    scored on a third. It sees each column's ranks, so units, long tails and outliers do not
    matter, and it takes a column of few values as categories.

    Args:
        key: Seeds the split, the critic and its batches.
        x, z: Paired samples of shapes (n, ...), with n at least 20.
        steps: The critic's training steps.
        batch_size: Sets the cap, ln(batch_size). It shrinks to n / 5 if that is smaller.
        progress: Called now and then with the steps done and the total.

    Examples:
        >>> x = np.random.default_rng(0).choice([-1.0, 1.0], (100, 2))
        >>> found = rj.estimate_mi(jax.random.key(0), x, x[:, :1], steps=100)
        >>> print(abs(found.nats - np.log(2)) < 0.15)  # One fair bit.
        True
    """
    x, z = check_data("x", x, LEAST_EXAMPLES), check_data("z", z, LEAST_EXAMPLES)
    if len(x) != len(z):
        raise InputError(f"x has {len(x)} examples but z has {len(z)}; they must be paired.")
    steps = 1000 if steps is None else steps
    check_count("steps", steps)
    split_key, fit_key, test_key = jax.random.split(key, 3)
    split = split_examples(split_key, len(x), batch_size)
    task, pairs = clean_task(coded(x[split.order]), coded(z[split.order]), split)
    lifts = (0.0, _LIFT) if x[0].size + z[0].size <= _FEW_COLUMNS else (0.0,)
    first = first_critic(jax.random.split(fit_key, 3)[0], *pairs)
    report, critics = Stages(progress, [1] * len(lifts)), []
    for k, lift in enumerate(lifts):
        start = first | {"lift": jnp.float32(lift)}
        fitted = fit_critic(fit_key, task, pairs, split, steps, start=start, progress=report[k])
        critics.append(fitted)
    validation = dataclasses.replace(split, test=split.validation)
    params = max(
        critics, key=lambda c: held_out_estimate(test_key, task, pairs, c, validation).nats
    )
    return held_out_estimate(test_key, task, pairs, params, split)
