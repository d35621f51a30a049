"""The contract between an objective and the training loop."""

import contextlib
import functools
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array

from ..._threat import Ball
from ..loop import Batch, Data, Outcome


class Objective:
    """What `train_encoder` minimises. Subclass it, write `loss`, and pass an instance.

    An instance is a pytree of its attributes, with nothing to register. In training its arrays are
    traced and the rest is static. The loop owns the encoder, batches, optimiser and checkpoints.

    Attributes:
        learning_rate: The peak rate of the `cpu` preset's optimiser.
        needs_labels: Whether `train_encoder` must be given `labels`.

    Examples:
        >>> class Steady(rj.Objective):
        ...     def loss(self, params, state, key, batch, *, encoder, adversary):
        ...         error = lambda x: jnp.sum((encoder(x) - batch[0]) ** 2, axis=1)
        ...         return error(adversary(key, error, batch[0])).mean(), (state, {})
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> x, encoder = np.random.default_rng(0).normal(size=(100, 2)), rj.nets.MLPEncoder(32, 2)
        >>> found = rj.train_encoder(key, x, ball, encoder=encoder, objective=Steady(), steps=50)
        >>> print(found.history["loss"][-1] < found.history["loss"][0])
        True
    """

    learning_rate: ClassVar[float] = 3e-3
    needs_labels: ClassVar[bool] = False
    # Folded into a step's key to choose the mirrored images. A loss must not draw from the same.
    _mirror_stream: ClassVar[int] = 2**16
    _warm_up: ClassVar[float | None] = None  # The share of the steps, if not the preset's.
    _muon: ClassVar[bool] = True  # Whether the cpu preset uses Muon, or else clipped AdamW.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _register(cls)  # type: ignore[arg-type]
        return super().__new__(cls)

    def prepare(self, x: np.ndarray, labels: np.ndarray | None, ball: Ball) -> tuple[Self, Data]:
        """Runs once, on the host and on all the data.

        Returns:
            The objective to train with, and the arrays to draw batches from. Each has a row for
            each example, and the first is the inputs. By default they are `x` and any `labels`.
        """
        return self, (x,) if labels is None else (x, labels)

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Any, Any]:
        """Starts whatever is trained beside the encoder, and then discarded. By default nothing.

        Args:
            key: For the initial weights.
            x: Two inputs.
            z: Zeros, shaped like their codes.

        Returns:
            Two pytrees of arrays: the `params` that gradients train, and the `state` that they do
            not, such as a moving average.
        """
        return {}, {}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        """One step's loss, which is traced and differentiated in `params` and in the encoder.

        Args:
            params: As from `init`, with their present values.
            state: As the last step returned it.
            key: New at each step.
            batch: The same rows of each array from `prepare`, so `batch[0]` is the inputs.
            encoder: `encoder(x)` gives codes in evaluation mode, as an attack needs them.
                `encoder.training(key, x)` gives them in training mode, with dropout, and updates
                any batch statistics. Call that outside any attack or other transformation.
            adversary: `adversary(key, f, x)` moves `x` inside the ball to raise `f(x)`, by the
                training attack. No gradient flows through it. For an attack of your own,
                `adversary.ball` has this step's radius, beside `steps` and `step_fraction`.

        Returns:
            `loss, (state, metrics)`. Each scalar in the dictionary `metrics` goes into `history`.
            One named "nats" is taken as an information bound, and must end above 0.05.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method named loss.")


@functools.cache
def _register(cls: type) -> None:
    def flatten(objective: Objective) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        own = vars(objective)
        return [(jax.tree_util.GetAttrKey(name), own[name]) for name in own], tuple(own)

    def unflatten(names: tuple[str, ...], values: Any) -> Any:
        objective: Any = object.__new__(cls)
        vars(objective).update(zip(names, values, strict=True))
        return objective

    with contextlib.suppress(ValueError):  # Its author has registered it.
        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
