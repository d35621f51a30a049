"""Architectures and budgets for the hardware at hand."""

import dataclasses
import math
import os
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array

from .._core.checks import check_choice
from .._core.settings import checked, declared
from .._core.threat import Ball
from .._store.checkpoints import Checkpoint
from ..nets import Encoder, MLPEncoder
from ..nets._conv import is_image
from .adversary import Adversary
from .optimizers import clipped_adamw, constant_adam, cosine_muon, first_moves, relative_adam
from .settings import Training
from .views import Views

_BATCH_SIZE = 128
# The peak rate and the steps that it needs, by whether batch statistics are updated.
_HARDENING_RATES = {False: (1e-2, 400), True: (3e-2, 200)}
_HARDENING: dict[str, Any] = {
    "warm_up": 0.0,
    "from_weights": True,
    "batch_size": 32,
    "steps": 1000,
    "head_steps": 300,
    "critic_steps": 400,
    "attack_steps": 2,
    "step_fraction": 0.75,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset(Training):
    """A value for each of the training settings, and what goes with them."""

    encoder: Encoder
    head_steps: int
    critic_steps: int
    warm_up: float  # Of the steps.
    constant_rate: float | None = None
    from_weights: bool = False
    updating: bool = False  # Whether hardening updates the batch statistics.

    def overridden(self, **options: Any) -> Self:
        """With those of the options that are training settings, and not None."""
        return dataclasses.replace(self, **checked(declared(Training), options))

    @property
    def views(self) -> Views:
        return Views(self.mirror, self.augment)

    def adversary(self, ball: Ball) -> Adversary:
        # With radius 0 there is nothing to search.
        steps = self.attack_steps if np.any(ball.radius) else 0
        return Adversary(ball, self.step_fraction, self.warm_up, steps)

    def encoder_optimizer(self, peak: float, muon: bool) -> optax.GradientTransformation:
        if self.constant_rate:
            return constant_adam(self.constant_rate)
        if self.from_weights:
            return relative_adam(hardening_rate(self.steps, self.updating), self.steps)
        if muon:
            return cosine_muon(peak, self.steps, self.bfloat16)
        return clipped_adamw(peak, self.steps)

    def encoder_for(self, shape: tuple[int, ...]) -> nn.Module:
        return self.encoder if is_image(shape) else MLPEncoder()


def open_checkpoint(
    path: str | os.PathLike[str] | None,
    key: Array,
    preset: Preset,
    optimizer: optax.GradientTransformation | None,
    params: Any,
    options: dict[str, Any],
    **outputs: Any,
) -> Checkpoint | None:
    """A checkpoint that only a training with all of these can resume."""
    if path is None:
        return None
    settings = {name: getattr(preset, name) for name in (*declared(Training), "constant_rate")}
    options = {"key": jax.random.key_data(key), **options, **settings}
    options["optimizer"] = "given" if optimizer else "the preset's"
    if optimizer:
        outputs["optimizer"] = first_moves(optimizer, params)
    return Checkpoint(path, options, outputs)


def hardening_rate(steps: int, updating: bool) -> float:
    """A short run gets a lower peak: it has no time to warm up, or to mend what that breaks."""
    peak, needed = _HARDENING_RATES[updating]
    return peak * min(steps / needed, 1)


def table_steps(examples: int) -> int:
    """With the usual least number of steps, an encoder learns a small table by heart."""
    return _steps(examples, least=200)


def _steps(examples: int, least: int) -> int:
    return min(max(40 * math.ceil(examples / _BATCH_SIZE), least), 5000)


def get_preset(name: str, examples: int, hardening: bool = False) -> Preset:
    """`hardening` is for an encoder that starts from trained weights."""
    check_choice("preset", name, ("cpu", "paper"))
    if hardening:
        return dataclasses.replace(get_preset(name, examples), **_HARDENING)
    epoch = math.ceil(examples / _BATCH_SIZE)
    if name == "paper":
        return Preset(
            encoder=Encoder(),
            steps=300 * epoch,
            batch_size=_BATCH_SIZE,
            head_steps=300 * epoch,
            critic_steps=4000,
            attack_steps=10,
            step_fraction=0.25,
            warm_up=0.1,
            constant_rate=1e-4,
        )
    steps = _steps(examples, least=1000)
    return Preset(
        encoder=Encoder(width=16, hidden=256, batch_norm=False, centred=True),
        steps=steps,
        batch_size=_BATCH_SIZE,
        head_steps=min(steps * 3 // 10, 1000),
        critic_steps=min(steps * 2 // 5, 1000),
        attack_steps=3,
        step_fraction=0.5,
        warm_up=0.3,
    )
