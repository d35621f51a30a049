"""Training a whole classifier with labels, as the paper's supervised baselines are."""

import dataclasses
import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._core.arrays import check_labels
from .._core.callables import STATIC, Encode
from .._core.messages import Progress
from .._core.scaling import Scaler
from .._core.settings import declared, taking
from .._core.threat import Ball, check_dataset
from .._data.seen import Seen
from ..nets import MLPHead
from ..nets._catalog import entry
from . import task
from .heads import Classifier, check_classes
from .modules import Variables, bind, check_module, mode
from .objectives.supervised import Supervised
from .optimizers import stepped_sgd
from .presets import get_preset
from .settings import Training


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainedClassifier:
    """The result of `train_classifier`.

    Attributes:
        encode: Maps a batch to the features that the head reads. A pytree.
        logits: Maps a batch of inputs to logits. A pytree.
        variables: The Flax variables of the "encoder" and of the "head".
        history: "loss", and "nats", the labels' entropy less that, with an entry for each step.
        module: The encoder's Linen module.
        shape: The shape of one input.
    """

    encode: Encode
    logits: Classifier
    variables: Variables = dataclasses.field(repr=False)
    history: dict[str, np.ndarray] = dataclasses.field(repr=False)
    module: nn.Module = dataclasses.field(repr=False, metadata=STATIC)
    shape: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    _seen: tuple[Seen, ...] = dataclasses.field(default=(), repr=False, metadata=STATIC)


@procedures.trains
@taking(declared(Training))
def train_classifier(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    ball: Ball | None,
    *,
    encoder: nn.Module | None = None,
    head: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    preset: str = "cpu",
    progress: Progress | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> TrainedClassifier:
    """Trains an encoder and a head together, with labels and under attack (Madry et al. 2018).

    The options that are not listed are those of `train_encoder`. Under the "paper" preset VGG,
    ResNet and DenseNet take two thirds of the steps, by SGD, unless `optimizer` is given.

    Args:
        key: Seeds the weights, batches and attacks.
        x: Training inputs of shape (n, ...).
        y: Class indices of shape (n,).
        ball: The attacker to withstand. None, or radius 0, gives standard training.
        head: A Linen module from flattened codes to logits. The default is `nets.MLPHead`.

    Examples:
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> y = np.arange(100) % 2
        >>> x = np.eye(2)[y] + np.random.default_rng(0).normal(0, 0.05, (100, 2))
        >>> trained = rj.train_classifier(key, x, y, ball, steps=50)
        >>> print((trained.logits(x).argmax(axis=1) == y).all())
        True
    """
    ball = Ball("linf", 0, bounds=None) if ball is None else ball
    x = check_dataset(x, ball, least=2, lazily=True)
    labels = check_labels(y, len(x))
    settings = get_preset(preset, len(x)).overridden(**options)
    body = settings.encoder_for(x.shape[1:]) if encoder is None else encoder
    head = MLPHead(int(labels.max()) + 1) if head is None else head
    check_module("encoder", body)
    check_module("head", head)

    def untrained_logits(x: Array) -> Array:
        z = body.init_with_output(key, x, **mode(body, False))[0].reshape(len(x), -1)
        return head.init_with_output(key, z, **mode(head, False))[0]

    check_classes(untrained_logits, x[:2], labels)
    if optimizer is None and settings.constant_rate and entry(getattr(body, "network", body)).deep:
        # Zhu et al. (2020, D.1) give the deep networks 200 epochs to the others' 300.
        settings = settings.overridden(steps=max(settings.steps * 2 // 3, 1))
        optimizer = stepped_sgd(settings.steps)
    params, state, history = task.train(
        key,
        Supervised(head),
        body,
        x,
        labels,
        ball,
        settings,
        optimizer=optimizer,
        progress=progress,
        checkpoint=checkpoint,
    )
    bound = bind(body, params["encoder"], state["encoder"])
    top = bind(head, params["partner"], state["partner"])
    logits = Classifier(bound.folded(), Scaler(jnp.zeros(()), jnp.ones(())), top)
    variables = {"encoder": bound.variables, "head": top.variables}
    return TrainedClassifier(
        logits.encode, logits, variables, history, body, x.shape[1:], (Seen.of(x),)
    )
