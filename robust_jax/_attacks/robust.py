"""The public procedure for robust accuracy."""

import warnings

from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import check_with_draws, in_batches
from .._core.arrays import check_data, check_labels, check_logits
from .._core.callables import Encode, as_traced
from .._core.checks import check_count
from .._core.messages import Doubt, Progress
from .._core.threat import Ball, check_dataset
from .accuracy import MASKED, RobustAccuracy, evaluate, with_finite_logits
from .campaign import PGD_STEPS, Campaign
from .expected import expected_accuracy
from .pgd import check_steps


@procedures.scores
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
    progress: Progress | None = None,
) -> RobustAccuracy:
    """The share of examples that no attack in the ball could make the model misclassify.

    Every example still standing meets PGD, and Auto-PGD on the cross-entropy. Auto-PGD towards each
    wrong class, a search without gradients and longer runs then go to the examples that came
    closest to falling, for as long as some do. If its gradients mislead, the model is attacked
    again with smooth stand-ins for whatever in it saturates, rounds or steps, and a
    `RuntimeWarning` says so. Every point is judged by the model itself.

    Args:
        key: Seeds the attacks.
        logits_fn: Maps a batch to logits of shape (n, classes), not to probabilities. A
            class may be masked with minus infinity. A `Stochastic` one is attacked by its mean
            gradient too, and every accuracy is then the mean over 256 new keys.
        x, y: Inputs of shape (n, ...), and class indices of shape (n,).
        ball: One budget for all examples.
        pgd_steps: The steps of the attack behind `pgd`.
        pgd_step_size: Their size. By default a quarter of the radius.
        batch_size: Examples attacked at once: by default 64 on a CPU, and on an accelerator what
            its memory holds. It is halved if memory runs out. It changes the result only by
            rounding, or for a `Stochastic` as another key would.
        progress: Called now and then with the work done and a guess at the total.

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
    model = as_traced(with_finite_logits(logits_fn))
    if check_with_draws("logits_fn", model, inputs)[1]:
        options = pgd_steps, step_size, batch_size, progress
        found, sign = expected_accuracy(key, model, inputs, labels, ball, *options)
    else:
        logits = check_data("The output of logits_fn", in_batches(model, inputs))
        check_logits(logits, labels, "logits_fn")
        campaign = Campaign(key, model, inputs, labels, ball, logits, batch_size)
        found, sign = evaluate(campaign, pgd_steps, step_size, progress)
    if sign:
        warnings.warn(MASKED.format(sign), Doubt, stacklevel=procedures.CALLER)
    return found
