"""An encoder and an objective, as a task for the loop."""

import dataclasses
import os
import warnings
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from .._core.callables import STATIC, Traced, as_traced
from .._core.messages import InputError, Progress
from .._core.pixels import on_host
from .._core.threat import Ball
from .adversary import Adversary
from .loop import Batch, Data, History, Outcome, fit
from .modules import Bound, Variables, bind, check_module, initialise
from .objectives.base import BuiltIn, Objective
from .presets import Preset, open_checkpoint
from .views import Views

_VIEWS_STREAM = 2**16  # Folded into a step's key. No loss splits that into so many.


class Learner:
    """The encoder as one step's objective sees it."""

    def __init__(self, bound: Bound) -> None:
        self.bound, self.evaluating, self.bfloat16 = bound, bound.folded(), bound.bfloat16

    def __call__(self, x: Array, **options: Any) -> Array:
        return self.evaluating(x, **options)

    def training(self, key: Array, x: Array) -> Array:
        return self._keeping(*self.bound.training(key, x))

    def by_batch(self, x: Array) -> Array:
        return self._keeping(*self.bound.by_batch(x))

    def _keeping(self, z: Array, state: Variables) -> Array:
        self.bound = dataclasses.replace(self.bound, variables={**self.bound.variables, **state})
        return z


def _joined(encoder: Variables, own: Any) -> Variables:
    """An objective's entries stand beside the encoder's, as checkpoints and optimisers expect."""
    flat = type(own) is dict and all(isinstance(name, str) for name in own)
    if flat and not {"encoder", "objective"} & own.keys():
        return {"encoder": encoder, **own}
    return {"encoder": encoder, "objective": own}


def _own(joined: Variables) -> Any:
    return joined.get("objective", {n: value for n, value in joined.items() if n != "encoder"})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EncoderTask:
    objective_loss: Traced
    adversary: Adversary
    encoder: nn.Module = dataclasses.field(metadata=STATIC)
    views: Views = dataclasses.field(metadata=STATIC)
    bfloat16: bool = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(
        cls,
        objective: Objective,
        adversary: Adversary,
        encoder: nn.Module,
        views: Views | None = None,
        bfloat16: bool = False,
    ) -> "EncoderTask":
        pure = isinstance(objective, BuiltIn)
        loss = as_traced(Partial(type(objective).loss, objective), pure)
        return cls(loss, adversary, encoder, views or Views(), bfloat16)

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        encoder = Learner(bind(self.encoder, params["encoder"], state["encoder"], self.bfloat16))
        batch = self.views(jax.random.fold_in(key, _VIEWS_STREAM), batch[0]), *batch[1:]
        models = {"encoder": encoder, "adversary": self.adversary.at(elapsed)}
        match self.objective_loss(_own(params), _own(state), key, batch, **models):
            case (loss, (after, dict(metrics))) if not any(
                map(jnp.ndim, [loss, *metrics.values()])
            ):
                statistics = {name: encoder.bound.variables[name] for name in state["encoder"]}
                # Float64 inputs would widen them, and a loop's state must keep its types.
                statistics = jax.tree.map(
                    lambda a, b: a.astype(b.dtype), statistics, state["encoder"]
                )
                return loss, (_joined(statistics, after), metrics)
        raise InputError(
            "An objective's loss must return loss, (state, metrics), where the loss is one number "
            "and metrics is a dictionary of single numbers, or {}."
        )


def start(
    key: Array,
    objective: Objective,
    encoder: nn.Module,
    x: np.ndarray,
    given: Variables | None = None,
) -> tuple[Variables, Variables]:
    """The first parameters and state of both. The encoder's are random unless they are given."""
    encoder_key, own_key = jax.random.split(key)
    if given is None:
        params, state = initialise(encoder_key, encoder, x[:2])
    else:
        params, state = given["params"], {n: v for n, v in given.items() if n != "params"}
    z = jnp.zeros(jax.eval_shape(bind(encoder, params, state), x[:2]).shape)
    own_params, own_state = jax.tree.map(jnp.asarray, objective.init(own_key, x[:2], z))
    return _joined(params, own_params), _joined(state, own_state)


def _prepared(
    objective: Objective, x: np.ndarray, labels: np.ndarray | None, ball: Ball
) -> tuple[Objective, Data]:
    match objective.prepare(x, labels, ball):
        case (Objective() as ready, [_, *_] as arrays) if len({*map(len, arrays)}) == 1:
            return ready, tuple(map(on_host, arrays))
    raise InputError(
        "An objective's prepare must return the objective and a tuple of arrays with a row for "
        "each example, as in: return self, (x,)."
    )


def train(
    key: Array,
    objective: Objective,
    encoder: nn.Module,
    x: np.ndarray,
    labels: np.ndarray | None,
    ball: Ball,
    preset: Preset,
    *,
    optimizer: optax.GradientTransformation | None,
    progress: Progress | None,
    checkpoint: str | os.PathLike[str] | None,
    weights: Variables | None = None,
    first: Variables | None = None,
) -> tuple[Variables, Variables, History]:
    """The last parameters and state, of the encoder and the objective, and the history.

    A checkpoint knows a trained model by its `weights`. Training starts from their form `first`.
    """
    check_module("encoder", encoder)
    preset.views.check(x, ball)
    options = {"encoder": encoder, "objective": objective, "x": x, "labels": labels, "ball": ball}
    if weights is not None:
        options["weights"] = weights
    kind = type(objective) if isinstance(objective, BuiltIn) else BuiltIn
    preset = dataclasses.replace(preset, warm_up=kind.warm_up or preset.warm_up)
    objective, data = _prepared(objective, x, labels, ball)
    init_key, fit_key = jax.random.split(key)
    params, state = start(init_key, objective, encoder, data[0], first or weights)
    trail = fit(
        fit_key,
        EncoderTask.of(objective, preset.adversary(ball), encoder, preset.views, preset.bfloat16),
        data,
        params,
        state,
        optimizer or preset.encoder_optimizer(objective.learning_rate, kind.muon),
        batch_size=preset.batch_size,
        steps=preset.steps,
        progress=progress,
        checkpoint=open_checkpoint(checkpoint, key, preset, optimizer, params, options),
    )
    before = jax.tree.leaves(state["encoder"].get("batch_stats"))
    after = jax.tree.leaves(trail.last.state["encoder"].get("batch_stats"))
    if weights is None and before and all(map(np.array_equal, before, after)):
        warnings.warn(
            "The encoder's batch statistics were never updated. Give its __call__ an argument "
            "named train, and in an objective of your own call encoder.training.",
            RuntimeWarning,
            stacklevel=2,
        )
    return trail.last.params, trail.last.state, trail.history
