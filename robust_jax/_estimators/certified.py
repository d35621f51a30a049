"""A floor on the worst-case information that holds against every attack."""

import dataclasses
import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import entr, logsumexp
from scipy.stats import beta, entropy

from .._backend import procedures
from .._backend.batches import check_model
from .._certificates.accuracy import BUDGET, all_margins, check_rules
from .._core.callables import Encode, as_traced
from .._core.checks import check_count, check_number
from .._core.messages import InputError, Progress, Stages
from .._core.threat import Ball, check_dataset
from .._training.descriptors import clusters_of, describe
from .._training.heads import train_head
from .._training.optimizers import cosine_adamw
from ..nets import LinearHead
from .estimate import LEAST_EXAMPLES, MutualInformation
from .split import with_held_out

_CLUSTERS, _TESTS_PER_CLUSTER = 100, 20
_RATE = 0.16
_UNIFORM = 0.01  # Mixed into the probe's answer, so that its loss is bounded.
_FEW_VALUES = 2**12  # Clusters times input values, up to which a backward pass is cheap.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CertifiedInformation(MutualInformation):
    """A `MutualInformation` whose `nats` no attack can go below, at the level `confidence`.

    Attributes:
        confidence: The chance that a random sample gives a floor that holds for its population.
        on_sample: The floor for the scored examples themselves, which needs no such allowance.
            `stderr` is its standard error, and `cap` the entropy of their clusters.
    """

    confidence: float
    on_sample: float


@procedures.scores
def certified_information(
    key: Array,
    encode: Encode,
    x: ArrayLike,
    ball: Ball,
    *,
    held_out: ArrayLike | None = None,
    confidence: float = 0.95,
    teacher: Encode | None = None,
    steps: int | None = None,
    progress: Progress | None = None,
) -> CertifiedInformation:
    """Proves a floor on I(X'; encode(X')) for every attack X' inside `ball`, without labels.

    The floor is H(C) less a probe's greatest cross-entropy in the ball, where C is the clean
    input's cluster. It is 0 where the bounds are too wide, which says nothing against the encoder.

    Args:
        key: Seeds the split and the probe.
        encode: The encoder, as in `interval_bounds`.
        x: Inputs of shape (n, ...), with n at least 20. The clusters and the probe are fitted here.
        ball: Where each input may move.
        held_out: Inputs to score on. The default is a random third of `x`. The confidence level
            holds only if they are independent draws that the encoder was not trained on.
        confidence: Between 0 and 1.
        teacher: An encoder whose codes say which inputs are alike.
        steps: Training steps of the probe.
        progress: Called now and then with the work done and the total.

    Examples:
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> x = np.random.default_rng(0).choice([-1.0, 1.0], (3000, 1))
        >>> found = rj.certified_information(key, lambda x: x, x, ball)
        >>> print(0.5 < found.nats < np.log(2), found.confidence)
        True 0.95
    """
    if not 0 < check_number("confidence", confidence) < 1:
        raise InputError(f"confidence must be between 0 and 1, such as 0.95, not {confidence}.")
    steps = 1000 if steps is None else steps
    check_count("steps", steps)
    inputs = check_dataset(x, ball, LEAST_EXAMPLES)
    if (inputs == inputs[:1]).all():
        raise InputError("All examples in x are equal, so there is no information to certify.")
    model = check_model("encode", encode, inputs)
    check_rules(model, inputs, ball)
    split_key, fit_key = jax.random.split(key)
    if held_out is None:
        order = np.asarray(jax.random.permutation(split_key, len(inputs)))
        data, seen = inputs[order], len(inputs) - len(inputs) // 3
    else:
        data, seen = with_held_out(inputs, held_out, ball), len(inputs)
    count = min(max(min(len(data) - seen, seen) // _TESTS_PER_CLUSTER, 2), _CLUSTERS)
    c = clusters_of(describe(data, ball, teacher, seen=seen), count, seen)
    count, report = max(int(c[:seen].max()) + 1, 2), Stages(progress, [3, 1])
    options = {"head": LinearHead(count), "steps": steps, "progress": report[0]}
    # A short code needs large weights to be sure of anything.
    features = jax.eval_shape(model, data[:1]).size
    options["optimizer"] = cosine_adamw(_RATE / features**0.5, steps)
    probe = train_head(fit_key, model, data[:seen], c[:seen], ball, certified=True, **options)  # type: ignore[arg-type]
    budget = BUDGET if count * data[0].size <= _FEW_VALUES else None
    margins = all_margins(as_traced(probe.logits), data[seen:], c[seen:], ball, budget, report[1])
    report[1](1, 1)
    return floor(logsumexp(margins.astype(np.float64), axis=1), c[seen:], count, confidence)


def floor(losses: np.ndarray, c: np.ndarray, count: int, confidence: float) -> CertifiedInformation:
    """From each example's greatest cross-entropy and its cluster. Each term gets half the risk."""
    n, risk, counts = len(c), (1 - confidence) / 2, np.bincount(c, minlength=count)
    bounded = -np.log((1 - _UNIFORM) * np.exp(-losses) + _UNIFORM / count)
    # The empirical Bernstein bound (Maurer and Pontil 2009, Theorem 4).
    stderr, log = float(bounded.std(ddof=1)) / math.sqrt(n), math.log(2 / risk)
    allowance = stderr * math.sqrt(2 * log) + 7 * math.log(count / _UNIFORM) * log / (3 * (n - 1))
    nats = max(least_entropy(counts, risk) - float(bounded.mean()) - allowance, 0.0)
    cap = entropy(counts)
    on_sample = max(cap - float(bounded.mean()), 0.0)
    return CertifiedInformation(nats, stderr, cap, on_sample > 0.9 * cap, confidence, on_sample)


def least_entropy(counts: np.ndarray, risk: float) -> float:
    """The population's entropy is at least this, but for a chance of `risk`.

    Each share lies in its Clopper-Pearson interval, where -p ln p lies above its chord. The least
    sum of chords puts the spare mass where they rise least.
    """
    n, tail = counts.sum(), risk / (2 * len(counts))
    low = np.where(counts > 0, beta.ppf(tail, np.maximum(counts, 1), n - counts + 1), 0)
    high = np.where(counts < n, beta.isf(tail, counts + 1, np.maximum(n - counts, 1)), 1)
    slopes = (entr(high) - entr(low)) / (high - low)
    order = np.argsort(slopes)
    filled = np.minimum(np.cumsum((high - low)[order]), 1 - low.sum())
    return float(entr(low).sum() + slopes[order] @ np.diff(filled, prepend=0))
