"""Training an encoder."""

import dataclasses
import os
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import in_batches
from .._core.arrays import check_labels
from .._core.callables import STATIC, Encode, as_traced
from .._core.messages import InputError, Progress, TrainingError
from .._core.settings import checked, declared, taking
from .._core.threat import Ball, check_dataset
from .._data import seen
from .._data.seen import Seen
from .._store.upgrade import begun_with_frozen_statistics
from . import objectives, task
from .adopted import adopt, has_weights, with_weights
from .modules import Bound, Variables, bind
from .objectives.base import BuiltIn, Objective
from .objectives.distil import Distil
from .presets import get_preset
from .settings import Training
from .statistics import rebased, updates_statistics

_LEAST_NATS = 0.05
_STEPS_TO_JUDGE = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainedEncoder:
    """The result of `train_encoder`.

    Attributes:
        encode: Maps a batch to its codes, in evaluation mode. A pytree.
        variables: The module's Flax variables.
        history: Arrays with an entry for each step: "loss", and "nats", the objective's bound on
            that step's batch (under attack, if the objective has one). Your own objective
            adds its metrics.
        module: The Linen module that `variables` belong to.
        shape: The shape of one input.
    """

    encode: Encode
    variables: Variables = dataclasses.field(repr=False)
    history: dict[str, np.ndarray] = dataclasses.field(repr=False)
    module: nn.Module | None = dataclasses.field(default=None, repr=False, metadata=STATIC)
    shape: tuple[int, ...] | None = dataclasses.field(default=None, metadata=STATIC)
    _seen: tuple[Seen, ...] = dataclasses.field(default=(), repr=False, metadata=STATIC)

    def to_torch(self) -> Any:
        """After hardening a PyTorch module, a copy of it with the new weights."""
        if not hasattr(self.encode, "to_torch"):
            raise InputError("This encoder did not start from a PyTorch module.")
        return self.encode.to_torch()


@procedures.trains
@taking(declared(Training) | objectives.options())
def train_encoder(
    key: Array,
    x: ArrayLike,
    ball: Ball,
    *,
    encoder: nn.Module | Encode | None = None,
    optimizer: optax.GradientTransformation | None = None,
    objective: str | Objective | None = None,
    preset: str = "cpu",
    labels: ArrayLike | None = None,
    progress: Progress | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> TrainedEncoder:
    """Trains an encoder whose information survives attacks inside `ball`.

    Options left as None come from the preset. The radius rises from 0 early in training.

    Args:
        key: Seeds the weights, batches and attacks.
        x: The training inputs, of shape (n, ...).
        ball: The attacker to withstand.
        encoder: A Linen module. If `__call__` has a `train` argument, it is False in attacks. The
            default is `nets.Encoder` for images (n, height, width, channels) of at least 8×8, and
            `nets.MLPEncoder` for any other shape, or `nets.IntervalEncoder` for the "certified"
            objective. Or a model with weights to start from: `pretrained`, `from_torch`, NNX,
            Equinox, a bound Linen module, or `Partial(apply, weights)`. It is left unchanged, and
            the result's `encode` is a model of the same kind.
        optimizer: Any Optax optimiser.
        objective: "neighbour", "local" (the code of Zhu et al. 2020), "worst_case" (their
            text), "infomax", "certified", "supervised", "distil" (the default for a model with
            weights), or an `Objective` of your own.
        preset: "cpu", whose objective is "neighbour", or "paper", whose is "local" for images
            and otherwise "worst_case".
        labels: For "supervised" or your own objective, class indices of shape (n,). Given to
            "certified" they replace its clusters, which makes it supervised.
        progress: Called now and then with the steps done and the total.
        checkpoint: A file that keeps the training, written every 15 seconds, on Ctrl-C and at the
            end. The same call resumes from it, and another key, data or options are refused.
        **options: The training settings, such as `steps`, `batch_size` and `mirror`, and the
            objective's own, such as `beta`, `critic` and `teacher`. `help` lists them all.

    Raises:
        TrainingError: The loss diverged or the encoder collapsed.

    Examples:
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> y = np.arange(100) % 2
        >>> x = np.eye(2)[y] + np.random.default_rng(0).normal(0, 0.05, (100, 2))
        >>> trained = rj.train_encoder(key, x, ball, steps=50)
        >>> print(trained.encode(x).shape, trained.history["nats"].shape)
        (100, 64) (50,)
    """
    x = check_dataset(x, ball, least=2, lazily=True)
    if (x.min(axis=0) == x.max(axis=0)).all():
        raise InputError("All examples in x are equal, so there is nothing to encode.")
    model = adopt(encoder, x) if has_weights(encoder) else None
    settings = get_preset(preset, len(x), hardening=model is not None).overridden(**options)
    chosen = _objective(objective, preset, x.shape[1:], options, labels is not None, model)
    if model and isinstance(chosen, Distil):
        wish = chosen.update_statistics
        if wish is None and checkpoint and begun_with_frozen_statistics(checkpoint):
            wish = False
        updating = updates_statistics(model, settings.steps, min(settings.batch_size, len(x)), wish)
        chosen = dataclasses.replace(chosen, update_statistics=updating)
        settings = dataclasses.replace(settings, updating=updating)
    if chosen.needs_labels and labels is None:
        raise InputError(f"The {type(chosen).__name__} objective needs labels.")
    module: Any = model.module if model else encoder
    if module is None and isinstance(chosen, BuiltIn):
        module = chosen.network(ball, pixels=bool(x.ndim == 4 and 0 <= x.min() <= x.max() <= 1))
    module = settings.encoder_for(x.shape[1:]) if module is None else module
    start = model
    if model and settings.updating:
        start = rebased(model, x[:: -(-len(x) // (4 * settings.batch_size))])
    params, state, history = task.train(
        key,
        chosen,
        module,
        x,
        None if labels is None else check_labels(labels, len(x)),
        ball,
        settings,
        optimizer=optimizer,
        progress=progress,
        checkpoint=checkpoint,
        weights=model and model.variables,  # type: ignore[arg-type]
        first=start and start.variables,  # type: ignore[arg-type]
    )
    bound = bind(module, params["encoder"], state["encoder"])
    if start and isinstance(chosen, BuiltIn):
        bound = chosen.finish(bound, start, x, history["loss"])
    encode = (
        with_weights(model.trained_on(x.shape[1:]), bound.variables) if model else bound.folded()
    )
    # A model from a run folder brings what that was trained on.
    origins = (getattr(each, "origin", None) for each in (encoder, options.get("teacher")))
    records = Seen.of(x), *(r for origin in origins if origin for r in seen.read(origin.folder))
    trained = TrainedEncoder(encode, bound.variables, history, module, x.shape[1:], records)
    _check_not_collapsed(trained, x)
    return trained


def _objective(
    objective: Any,
    preset: str,
    shape: tuple[int, ...],
    options: dict[str, Any],
    labelled: bool,
    model: Bound | None,
) -> Objective:
    given = checked(objectives.options(), options)
    if isinstance(objective, Objective):
        if given:
            raise InputError(f"{min(given)} is for a built-in objective. Leave it out.")
        return objective
    if not isinstance(objective, str | None):
        raise InputError(
            f"objective must be a name or an instance of an Objective, not {objective!r}."
        )
    if objective is None:
        objective = objectives.default("hardening" if model else preset, shape)
    kind = objectives.named(objective)
    for option in [*given, "labels"] if labelled else given:
        if not kind.takes(option):
            users = " or ".join(map(repr, objectives.users(option)))
            raise InputError(
                f"The {objective!r} objective does not use {option}. "
                f"Leave it out, or choose the {users} objective."
            )
    kind.check(shape, given)
    if kind.hardens:
        if model is None:
            raise InputError(
                f"The {objective!r} objective hardens a trained model. Pass one with its weights "
                "as encoder, such as jax.tree_util.Partial(module.apply, variables)."
            )
        given["original"] = model.folded()
    return kind(**kind.fitted(preset, shape, None) | given)


def _check_not_collapsed(trained: TrainedEncoder, x: np.ndarray) -> None:
    codes = in_batches(as_traced(trained.encode), x[:: max(len(x) // 256, 1)]).astype(np.float64)
    if not np.isfinite(codes).all():
        raise TrainingError("Training diverged: the codes are not finite. Lower the learning rate.")
    nats = trained.history.get("nats", np.array([np.inf]))
    final = nats[-max(len(nats) // 20, 10) :].mean()
    if codes.std(axis=0).max() <= 1e-5 * np.abs(codes).max():
        sign = "it gives every input the same code"
    elif len(nats) >= _STEPS_TO_JUDGE and final < _LEAST_NATS:
        sign = f"its objective ended at {final:.3f} nats, which a constant code matches"
    else:
        return
    error = TrainingError(
        f"The encoder collapsed: {sign}. Use a smaller radius, or more steps so that the radius "
        "rises more slowly."
    )
    error.encode, error.trained = trained.encode, trained
    raise error
