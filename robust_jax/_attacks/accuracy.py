"""A classifier's accuracy under a sequence of PGD attacks."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._callables import Encode, Traced, check_model, in_batches
from .._checks import check_data, check_labels
from .._threat import Ball, check_dataset
from .pgd import pgd

TARGETED_STEPS = 20
TARGETS = 4
_BATCH = 128


@dataclasses.dataclass(frozen=True)
class AttackedAccuracy:
    """`pgd` is after the cross-entropy attack alone; `robust` and `x_adv` are after all."""

    clean: float
    pgd: float
    robust: float
    x_adv: np.ndarray


@functools.partial(jax.jit, static_argnames="steps")
def _attack(
    key: Array,
    logits_fn: Traced,
    x: Array,
    y: Array,
    target: Array | None,
    ball: Ball,
    step_size: float | None,
    steps: int,
) -> tuple[Array, Array]:
    def objective(point: Array) -> Array:
        logits = logits_fn(point)
        if target is None:
            return optax.softmax_cross_entropy_with_integer_labels(logits, y)
        each = jnp.arange(len(y))
        return logits[each, target] - logits[each, y]

    x_adv = pgd(key, objective, x, ball, steps=steps, step_size=step_size)
    return x_adv, logits_fn(x_adv)


def attacked_accuracy(
    key: Array,
    logits_fn: Encode,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    *,
    steps: int,
    step_size: float,
    progress: Callable[[int, int], None] | None = None,
) -> AttackedAccuracy:
    """Counts an example as robust only if it survives every attack.

    The first is cross-entropy PGD with the given steps. It overstates robustness, so survivors
    then face a logit-margin attack towards each of their `TARGETS` likeliest wrong classes.
    """
    inputs = check_dataset(x, ball, least=1)
    model = check_model("logits_fn", logits_fn, inputs)
    x, y = np.asarray(inputs), check_labels(y, len(inputs))
    logits = check_data("The output of logits_fn", in_batches(model, x))
    if y.max() >= logits.shape[1]:
        raise ValueError(f"labels include {y.max()}, but the model has {logits.shape[1]} classes.")
    standing = logits.argmax(axis=1) == y
    x_adv, history = x.copy(), [standing.mean()]
    # A standing example's own class ranks first, so the rest are its rivals.
    rivals = np.argsort(-logits, axis=1, kind="stable").T[1 : TARGETS + 1].astype(np.int32)
    size = min(_BATCH, len(x))
    for done, targets in enumerate([None, *rivals], start=1):
        survivors = np.flatnonzero(standing)
        setting = (step_size, steps) if targets is None else (None, TARGETED_STEPS)
        for start in range(0, len(survivors), size):
            key, subkey = jax.random.split(key)
            index = survivors[start : start + size]
            padded = np.resize(index, size)
            target = None if targets is None else targets[padded]
            result = _attack(subkey, model, x[padded], y[padded], target, ball, *setting)
            points, scores = (np.asarray(array)[: len(index)] for array in result)
            broken = check_data("The output of logits_fn", scores).argmax(axis=1) != y[index]
            x_adv[index[broken]] = points[broken]
            standing[index[broken]] = False
        history.append(standing.mean())
        if progress:
            progress(done, len(rivals) + 1)
    return AttackedAccuracy(float(history[0]), float(history[1]), float(history[-1]), x_adv)
