"""The contract between an objective and the training loop."""

import contextlib
import dataclasses
import functools
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from ..._core.settings import declared
from ..._core.threat import Ball
from ...nets import Encoder, MLPHead
from ...nets._standardised import Scaling
from ..loop import Batch, Data, Outcome
from ..modules import Bound
from . import BASELINE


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
                any batch statistics. `encoder.by_batch(x)` does only the latter, for a pretrained
                or PyTorch model too. Call those two outside any attack or other transformation.
            adversary: `adversary(key, f, x)` moves `x` inside the ball to raise `f(x)`, by the
                training attack. No gradient flows through it. For an attack of your own,
                `adversary.ball` has this step's radius, beside `steps` and `step_fraction`.

        Returns:
            `loss, (state, metrics)`. Each scalar in the dictionary `metrics` goes into `history`.
            One named "nats" is taken as an information bound, and must end above 0.05.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method named loss.")


@dataclasses.dataclass(frozen=True)
class BuiltIn(Objective):
    """An objective that has a name, and so tells recipes and commands all else that it needs.

    Its options are the fields that `setting` or `argument` declares.

    Attributes:
        warm_up: The share of the steps over which the radius rises, if not the preset's.
        muon: Whether the cpu preset's optimiser is Muon, or else clipped AdamW.
        uses_labels: Whether it takes labels that it does not need.
        hardens: Whether it needs a model with weights. That is then its field `original`.
        on_bounds: Whether its heads train on interval bounds, and its information is proved.
        as_published: Whether it trains against a named set's test attack, with the augmentation of
            Zhu et al.'s code, under every preset.
        tuning: Settings for large data under the cpu preset, in place of any recipe's.
        baseline: What the train command changes to get the encoder that it compares with.
        head_options: More keywords for `train_head`.
    """

    warm_up: ClassVar[float | None] = None
    muon: ClassVar[bool] = True
    uses_labels: ClassVar[bool] = False
    hardens: ClassVar[bool] = False
    on_bounds: ClassVar[bool] = False
    as_published: ClassVar[bool] = False
    tuning: ClassVar[dict[str, Any] | None] = None
    baseline: ClassVar[dict[str, Any]] = {"objective": BASELINE}
    head_options: ClassVar[dict[str, Any]] = {}

    @classmethod
    def takes(cls, option: str) -> bool:
        if option == "labels":
            return cls.needs_labels or cls.uses_labels
        return option in declared(cls)

    @classmethod
    def suits(cls, shape: tuple[int, ...]) -> bool:
        return True

    @classmethod
    def check(cls, shape: tuple[int, ...], options: dict[str, Any]) -> None:
        """Refuses examples of this shape, or options that contradict each other."""

    @classmethod
    def network(cls, ball: Ball, pixels: bool) -> nn.Module | None:
        """Its own default encoder. Run folders can store one that its file defines."""
        return None

    @classmethod
    def adapted(cls, usual: Encoder, large: bool) -> Encoder:
        """A recipe's convolutional encoder. `large` says that `tuning` applies."""
        return usual

    @classmethod
    def mlp_head(cls, classes: int) -> nn.Module:
        """The head that runs call "mlp". Its file may define it too, with a field `classes`."""
        return MLPHead(classes)

    @classmethod
    def fitted(cls, preset: str, shape: tuple[int, ...], scaling: Scaling | None) -> dict[str, Any]:
        """The defaults of the options that depend on the data."""
        return {}

    @classmethod
    def remark(cls, settings: dict[str, Any]) -> str:
        """What a report says of a run's options, after the objective's name."""
        return ""

    @classmethod
    def remedy(cls, settings: dict[str, Any]) -> str | None:
        """A flag that may improve a run."""
        return None

    def finish(self, trained: Bound, start: Bound, x: np.ndarray, loss: np.ndarray) -> Bound:
        """The model to hand back, after training one that had weights."""
        return trained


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
