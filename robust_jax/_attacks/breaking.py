"""Each example's smallest attack."""

import dataclasses
import math
import warnings

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import check_model, in_batches
from .._core.arrays import check_data, check_labels, check_logits
from .._core.callables import Encode, as_traced
from .._core.checks import check_count
from .._core.messages import Doubt, Progress, Stages
from .._core.threat import Ball, check_dataset
from .accuracy import MASKED, with_finite_logits
from .campaign import UNIT, Campaign
from .smallest import Smallest


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BreakingRadius:
    """The accuracy at any radius r up to the ball's is `(radius > r).mean()`.

    Attributes:
        radius: For each example, the size of the smallest attack found, so the true one may be
            smaller. It is 0 if the model errs unattacked, and infinite if no attack worked.
        x_adv: That attack's point, at which the model errs, or else the example itself.
        masked: Whether the gradients look masked, in which case `radius` is less sure.
    """

    radius: np.ndarray = dataclasses.field(repr=False)
    x_adv: np.ndarray = dataclasses.field(repr=False)
    masked: bool


@procedures.scores
def breaking_radius(
    key: Array,
    logits_fn: Encode,
    x: ArrayLike,
    y: ArrayLike,
    ball: Ball,
    *,
    batch_size: int | None = None,
    progress: Progress | None = None,
) -> BreakingRadius:
    """Each example's smallest attack, and so the whole curve of accuracy against radius.

    An attack that adjusts its own radius finds it, and starts again for as long as that gains.
    Unbroken examples then meet every attack of `robust_accuracy`, and so do all the others if the
    gradients may be masked.

    Args:
        key: Seeds the attacks.
        logits_fn: Maps a batch to logits of shape (n, classes).
        x, y: Inputs of shape (n, ...), and class indices of shape (n,).
        ball: The norm, the bounds and the largest radius to try. A radius that differs by feature
            is scaled as a whole, and the result is then its largest entry.
        batch_size: As for `robust_accuracy`.
        progress: Called now and then with the work done and a guess at the total.

    Examples:
        >>> x, y = jnp.array([[1.0, 0.0], [0.6, 0.5], [0.0, 1.0]]), jnp.array([0, 0, 0])
        >>> ball = rj.Ball("linf", 0.25, bounds=(0, 1))
        >>> print(rj.breaking_radius(jax.random.key(0), lambda x: x, x, y, ball).radius.round(2))
        [ inf 0.05 0.  ]
    """
    inputs = check_dataset(x, ball, least=1)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    labels = check_labels(y, len(inputs), least_classes=1)
    model = check_model("logits_fn", as_traced(with_finite_logits(logits_fn)), inputs)
    logits = check_data("The output of logits_fn", in_batches(model, inputs))
    check_logits(logits, labels, "logits_fn")
    # Most runs take all the examples, so even batches waste least.
    unit = math.ceil(len(inputs) / math.ceil(len(inputs) / UNIT))
    report = Stages(progress, [1])[0]
    found = Smallest(Campaign(key, model, inputs, labels, ball, logits, batch_size, unit), report)
    found.run()
    report(1, 1)
    if found.sign:
        warnings.warn(MASKED.format(found.sign), Doubt, stacklevel=procedures.CALLER)
    return BreakingRadius(found.radius, found.x_adv, found.masked)
