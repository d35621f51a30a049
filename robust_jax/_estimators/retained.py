"""How much of the data's coarse structure a code still shows under attack."""

import hashlib
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.stats import entropy

from .._attacks.campaign import logits_under_pgd
from .._core.callables import Encode, Traced, as_traced
from .._core.messages import Progress, Stages
from .._core.scaling import comparable
from .._core.stochastic import draws_of
from .._core.threat import Ball
from .._training.descriptors import clusters_of, describe
from .._training.heads import train_head
from ..nets import MLPHead
from .estimate import MutualInformation
from .split import Split

_CLUSTERS = 16
_EXAMPLES_PER_CLUSTER = 8
_SATURATED = 0.9  # Of the cap.
_GAINS = np.linspace(0, 1.5, 16)
_LATEST: dict[tuple[Any, ...], np.ndarray] = {}


def _clusters(
    x: np.ndarray, ball: Ball, count: int, seen: int, teacher: Encode | None
) -> np.ndarray:
    """Clusters of raw pixels would reward a code that copies pixels, so images are described."""
    if teacher is not None:
        return clusters_of(describe(x, ball, teacher, seen=seen), count, seen)
    if x.ndim != 4:
        # A table's columns may differ in their units, and the widest must not set them alone.
        return clusters_of(comparable(x, "linf", 0.0).reshape(len(x), -1), count, seen)
    # Encoders and radii are compared on the same images, and describing them takes seconds.
    name = hashlib.blake2b(np.ascontiguousarray(x).data).digest(), x.shape, count, seen
    if name not in _LATEST:
        _LATEST.clear()
        _LATEST[name] = clusters_of(describe(x, ball, None, steady=True, seen=seen), count, seen)
    return _LATEST[name]


def retained_information(
    key: Array,
    encode: Traced,
    x: np.ndarray,
    ball: Ball,
    split: Split,
    attack_steps: int,
    probing: dict[str, Any],
    progress: Progress | None = None,
    teacher: Encode | None = None,
) -> MutualInformation:
    """I(C; g(X')) >= H(C) - cross-entropy, where C is the clean input's k-means cluster.

    The attacker cannot change C, and must fool a probe that trained against it. `probing` are
    the options of its `train_head`.
    """
    fit_key, attack_key = jax.random.split(key)
    count = min(max(split.train // _EXAMPLES_PER_CLUSTER, 2), _CLUSTERS)
    clusters = _clusters(x, ball, count, split.train, teacher)
    seen = clusters[: split.train]
    if len(np.unique(seen)) < 2:
        Stages(progress, [1])[0](1, 1)
        return MutualInformation(0.0, 0.0, 0.0, False)
    learning = probing["steps"] * probing["batch_size"] * probing.get("attack_steps", 3)
    scoring = [2 * attack_steps * batches.size for batches in (split.validation, split.test)]
    report = Stages(progress, [learning, *scoring])
    probing = {"head": MLPHead(count), "progress": report[0], **probing}
    probe = train_head(fit_key, encode, x[: split.train], seen, ball, **probing).logits
    random = draws_of(encode, x)
    log_prior = np.log((np.bincount(seen, minlength=count) + 1) / (len(seen) + count))

    def attacked(index: np.ndarray) -> np.ndarray:
        if not np.any(ball.radius) and not random:
            return probe.on_clean(x[index])
        arguments = as_traced(probe), x[index], clusters[index], ball
        key = jax.random.fold_in(attack_key, index[0])
        return logits_under_pgd(key, *arguments, step_size=None, steps=attack_steps, restarts=2)

    def gains(batches: np.ndarray, progress: Progress) -> np.ndarray:
        """Shape (gains, examples): the log-likelihood won over guessing by the clusters' sizes."""
        found = []
        for index in batches:
            found.append(attacked(index))
            progress(len(found), len(batches))
        logits, y = np.concatenate(found), clusters[batches.ravel()]
        mixed = log_prior + _GAINS[:, None, None] * (logits - log_prior)
        return np.asarray(jax.nn.log_softmax(mixed))[:, np.arange(len(y)), y] - log_prior[y]

    # A probe that the attack beats is overconfident. At gain 0 it only guesses, and scores 0.
    best = gains(split.validation, report[1]).mean(axis=1).argmax()
    values = gains(split.test, report[2])[best]
    # Entropy under the training shares would count a shift between the sets as information.
    tested = clusters[split.test.ravel()]
    cap = entropy(np.unique_counts(tested).counts)
    nats = max(cap + float(np.mean(values + log_prior[tested])), 0.0)
    stderr = float(values.std() / math.sqrt(len(values)))
    return MutualInformation(nats, stderr, cap, nats > _SATURATED * cap)
