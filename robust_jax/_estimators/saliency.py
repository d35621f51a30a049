"""Input gradients, which show what a model responds to."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._attacks.margins import log_odds
from .._backend import procedures
from .._backend.batches import check_model, in_batches
from .._core.arrays import check_data, check_labels, check_logits
from .._core.callables import Encode, Traced
from .._core.checks import check_count
from .._core.messages import InputError
from .._core.threat import Ball, check_dataset
from .._information.bounds import donsker_varadhan
from .critic import ScaledCritic, fit_critic
from .estimate import LEAST_EXAMPLES, clean_task
from .split import split_examples

_BATCH = 256
_ANYWHERE = Ball("linf", 0, bounds=None)


@procedures.scores
def saliency(
    key: Array,
    model: Encode,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    train: ArrayLike | None = None,
    steps: int | None = None,
) -> np.ndarray:
    """For each input, the direction that most harms the model (Zhu et al. 2020, Figures 4 to 6).

    With `y` it is the gradient of the cross-entropy, up to a positive factor for each example.
    Without, it is the gradient of minus the MI bound, through the encoder only, on batches of up
    to 256 and under a critic that is fitted first.

    Args:
        key: Seeds the critic. It is not used with `y`.
        model: With `y`, maps a batch to logits. Without, maps it to codes.
        x: Inputs of shape (n, ...). Without `y`, n is at least 2.
        y: Class indices of shape (n,).
        train: Without `y`, at least 20 inputs to fit the critic on. By default `x`.
        steps: The critic's training steps.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> logits = lambda x: x @ jnp.array([[2.0, 0.0], [0.0, 1.0]])
        >>> print(rj.saliency(jax.random.key(0), logits, [[1.0, 1.0]], [0]))
        [[-2.  1.]]
    """
    x = check_dataset(x, _ANYWHERE, least=2 if y is None else 1)
    traced = check_model("model", model, x)
    batches = np.array_split(np.arange(len(x)), -(-len(x) // _BATCH))
    if y is None:
        critic = _fitted_critic(key, traced, x, x if train is None else train, steps)
        return np.concatenate([_of_information(traced, critic, x[i]) for i in batches])
    if train is not None or steps is not None:
        raise InputError("train and steps are for the map without labels. Leave them out, or y.")
    labels = check_labels(y, len(x), least_classes=1)
    check_logits(in_batches(traced, x[:_BATCH]), labels, "model")
    return np.concatenate([_of_loss(traced, x[i], labels[i]) for i in batches])


def _fitted_critic(
    key: Array, encode: Traced, x: np.ndarray, train: ArrayLike, steps: int | None
) -> ScaledCritic:
    inputs = check_dataset(check_data("train, or else x,", train, LEAST_EXAMPLES), _ANYWHERE, 1)
    if inputs.shape[1:] != x.shape[1:]:
        raise InputError(f"train has shape {inputs.shape}, unlike x's {x.shape}.")
    steps = 400 if steps is None else steps
    check_count("steps", steps)
    split_key, fit_key = jax.random.split(key)
    split = split_examples(split_key, len(inputs), _BATCH)
    inputs = inputs[split.order]
    task, pairs = clean_task(inputs, in_batches(encode, inputs), split)
    return ScaledCritic(fit_critic(fit_key, task, pairs, split, steps), task.scalers)


@jax.jit
def _of_loss(logits_fn: Traced, x: Array, y: Array) -> Array:
    # The cross-entropy's own gradient rounds to zero once the model is confident.
    return jax.grad(lambda point: log_odds(logits_fn(point), y, jnp.full(len(y), -1)).sum())(x)


@jax.jit
def _of_information(encode: Traced, critic: ScaledCritic, x: Array) -> Array:
    # Through both arguments, the map would show the critic's own input branch.
    return jax.grad(lambda point: -donsker_varadhan(critic(x, encode(point))))(x)
