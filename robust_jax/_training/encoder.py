"""Training an encoder."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from .._callables import Encode, as_traced, in_batches
from .._checks import check_choice, check_count, check_labels
from .._information.entropy import entropy
from .._scaling import comparable
from .._threat import Ball, check_dataset
from ..nets import MLPCritic, MLPEncoder, MLPHead
from .descriptors import describe_inputs
from .loop import Collapse, Data, Progress, TrainingError, fit
from .modules import Variables, bind, check_module
from .neighbours import nearest_neighbours
from .objectives import Neighbour, Supervised, WorstCase
from .presets import get_preset

OBJECTIVES = ("neighbour", "worst_case", "infomax", "supervised")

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
            that step's batch (under attack, if the objective has one).
    """

    encode: Encode
    variables: Variables = dataclasses.field(repr=False)
    history: dict[str, np.ndarray] = dataclasses.field(repr=False)


def train_encoder(
    key: Array,
    x: ArrayLike,
    ball: Ball,
    *,
    encoder: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    objective: str | None = None,
    preset: str = "cpu",
    beta: float | None = None,
    critic: nn.Module | None = None,
    negatives: int | None = None,
    neighbours: int | None = None,
    temperature: float | None = None,
    labels: ArrayLike | None = None,
    batch_size: int | None = None,
    attack_steps: int | None = None,
    step_fraction: float | None = None,
    mirror: bool = False,
    bfloat16: bool = False,
    progress: Progress | None = None,
) -> TrainedEncoder:
    """Trains an encoder whose information survives attacks inside `ball`.

    Options left as None come from the preset. The radius rises from 0 early in training.

    Args:
        key: Seeds the weights, batches and attacks.
        x: The training inputs, of shape (n, ...).
        ball: The attacker to withstand.
        encoder: A Linen module. If `__call__` has a `train` argument, it is False in attacks.
            The default is `nets.Encoder` for images (n, height, width, channels) of at least
            8×8, and `nets.MLPEncoder` for any other shape.
        optimizer: Any Optax optimiser.
        steps: Optimiser steps.
        objective: "neighbour", "worst_case" (Zhu et al. 2020), "infomax" or "supervised".
        preset: "cpu", whose objective is "neighbour", or "paper", whose is "worst_case".
        beta: For "worst_case", the weight of vulnerability in I - beta RV. The default is 1.
        critic: For "worst_case" and "infomax", a Linen module from (x, z) to all scores.
        negatives: For the same two, random negatives per example. The default is all pairs.
        neighbours: For "neighbour", how many of an input's nearest it may be paired with.
        temperature: For the same, what divides the cosines in its loss.
        labels: For "supervised" only, class indices of shape (n,).
        batch_size: Examples in a step.
        attack_steps: Steps of the training attack.
        step_fraction: Its step size, as a fraction of the radius.
        mirror: Whether to flip half the images left to right, which suits photographs.
        bfloat16: Whether dense and convolutional layers compute in it, for speed on an
            accelerator. Weights, bounds, attack steps and the returned encoder stay in float32.
        progress: Called now and then with the steps done and the total.

    Raises:
        TrainingError: The loss diverged or the encoder collapsed.
    """
    x = check_dataset(x, ball, least=2)
    if (x.min(axis=0) == x.max(axis=0)).all():
        raise ValueError("All examples in x are equal, so there is nothing to encode.")
    settings = get_preset(preset, len(x)).overridden(
        objective=objective,
        steps=steps,
        batch_size=batch_size,
        attack_steps=attack_steps,
        step_fraction=step_fraction,
        neighbours=neighbours,
        temperature=temperature,
    )
    _check_options(settings.objective, beta, critic, negatives, labels, neighbours, temperature)
    images = x.ndim == 4 and min(x.shape[1:3]) >= 8
    if encoder is None:
        encoder = settings.encoder if images else MLPEncoder()
    check_module("encoder", encoder)
    if mirror and (x.ndim != 4 or any(np.size(v) > 1 for v in jax.tree.leaves(ball))):
        raise ValueError(
            "mirror needs images of shape (n, height, width, channels), and a ball whose radius "
            "and bounds are the same for every pixel. Leave it out."
        )
    shared, flags = (settings.adversary(ball), encoder), (bool(mirror), bool(bfloat16))

    task: Neighbour | Supervised | WorstCase
    data: Data = (x,)
    if settings.objective == "neighbour":
        # In a small data set the tenth neighbour is no longer near.
        count = min(settings.neighbours, max(len(x) // 20, 1))
        points = describe_inputs(comparable(x, ball.norm, ball.radius))
        data = x, nearest_neighbours(points, count)
        head = MLPHead(64, 256)
        task = Neighbour(*shared, head, *flags, jnp.asarray(points), settings.temperature)
    elif settings.objective == "supervised":
        y = check_labels(labels, len(x))
        head, label_entropy = MLPHead(int(y.max()) + 1), entropy(np.unique_counts(y).counts)
        data, task = (x, y), Supervised(*shared, head, *flags, label_entropy)
    else:
        if critic is None:
            critic = settings.critic if images else MLPCritic()
        check_module("critic", critic)
        weight = 0.0 if settings.objective == "infomax" else 1.0 if beta is None else float(beta)
        task = WorstCase(*shared, critic, *flags, weight, negatives)

    init_key, fit_key = jax.random.split(key)
    last, history = fit(
        fit_key,
        task,
        data,
        *task.init(init_key, x),
        optimizer or settings.encoder_optimizer(),
        batch_size=settings.batch_size,
        steps=settings.steps,
        progress=progress,
    )
    trained = bind(encoder, last.params["encoder"], last.state["encoder"])
    encode = trained.folded()
    _check_not_collapsed(encode, x, history["nats"])
    return TrainedEncoder(encode, trained.variables, history)


def _check_options(
    objective: str,
    beta: Any,
    critic: Any,
    negatives: Any,
    labels: Any,
    neighbours: Any,
    temperature: Any,
) -> None:
    check_choice("objective", objective, OBJECTIVES)
    for name, value, users in (
        ("beta", beta, ("worst_case",)),
        ("critic", critic, ("worst_case", "infomax")),
        ("negatives", negatives, ("worst_case", "infomax")),
        ("neighbours", neighbours, ("neighbour",)),
        ("temperature", temperature, ("neighbour",)),
        ("labels", labels, ("supervised",)),
    ):
        if value is not None and objective not in users:
            raise ValueError(
                f"The {objective!r} objective does not use {name}. "
                f"Leave it out, or choose the {users[0]!r} objective."
            )
    if objective == "supervised" and labels is None:
        raise ValueError("The 'supervised' objective needs labels.")
    if beta is not None and not (math.isfinite(beta) and beta >= 0):
        raise ValueError(f"beta must be finite and at least 0, not {beta!r}.")
    if negatives is not None:
        check_count("negatives", negatives)


def _check_not_collapsed(encode: Encode, x: np.ndarray, nats: np.ndarray) -> None:
    codes = in_batches(as_traced(encode), x[:: max(len(x) // 256, 1)]).astype(np.float64)
    if not np.isfinite(codes).all():
        raise TrainingError("Training diverged: the codes are not finite. Lower the learning rate.")
    final = nats[-max(len(nats) // 20, 10) :].mean()
    if codes.std(axis=0).max() <= 1e-5 * np.abs(codes).max():
        sign = "it gives every input the same code"
    elif len(nats) >= _STEPS_TO_JUDGE and final < _LEAST_NATS:
        sign = f"its objective ended at {final:.3f} nats, which a constant code matches"
    else:
        return
    raise Collapse(
        f"The encoder collapsed: {sign}. Use a smaller radius, or more steps so that the radius "
        "rises more slowly.",
        encode,
    )
