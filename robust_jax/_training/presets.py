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

from .._checks import check_choice, check_count, check_positive
from .._messages import InputError
from .._store.checkpoints import Checkpoint
from .._threat import Ball
from ..nets import DotCritic, Encoder, LocalCritic, MLPCritic, MLPEncoder
from ..nets._conv import is_image
from .adversary import Adversary
from .optimizers import (
    clipped_adamw,
    constant_adam,
    cosine_adamw,
    cosine_muon,
    first_moves,
    relative_adam,
)

_BATCH_SIZE = 128
_HEAD_RATE = 1e-2
_HARDENING_RATE, _FULL_RATE_STEPS = 1e-2, 400
_HARDENING: dict[str, Any] = {
    "objective": "distil",
    "warm_up": 0.0,
    "from_weights": True,
    "batch_size": 32,
    "steps": 1000,
    "attack_steps": 2,
    "step_fraction": 0.75,
}


@dataclasses.dataclass(frozen=True)
class Preset:
    objective: str
    encoder: Encoder
    critic: DotCritic
    local_critic: LocalCritic
    steps: int
    head_steps: int
    critic_steps: int
    attack_steps: int
    step_fraction: float  # Of the radius.
    warm_up: float  # Of the steps.
    constant_rate: float | None = None
    batch_size: int = _BATCH_SIZE
    from_weights: bool = False

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("head_steps", self.head_steps)
        check_count("batch_size", self.batch_size, least=2)
        check_count("attack_steps", self.attack_steps)
        check_positive("step_fraction", self.step_fraction)

    def overridden(self, **options: Any) -> Self:
        return dataclasses.replace(self, **{k: v for k, v in options.items() if v is not None})

    def adversary(self, ball: Ball) -> Adversary:
        # With radius 0 there is nothing to search.
        steps = self.attack_steps if np.any(ball.radius) else 0
        return Adversary(ball, self.step_fraction, self.warm_up, steps)

    def encoder_optimizer(
        self, peak: float, bfloat16: bool, muon: bool = True
    ) -> optax.GradientTransformation:
        if self.constant_rate:
            return constant_adam(self.constant_rate)
        if self.from_weights:
            return relative_adam(hardening_rate(self.steps), self.steps)
        return cosine_muon(peak, self.steps, bfloat16) if muon else clipped_adamw(peak, self.steps)

    def head_optimizer(self) -> optax.GradientTransformation:
        if self.constant_rate:
            return constant_adam(self.constant_rate)
        return cosine_adamw(_HEAD_RATE, self.steps)

    def encoder_for(self, shape: tuple[int, ...]) -> nn.Module:
        return self.encoder if is_image(shape) else MLPEncoder()

    def objective_for(self, shape: tuple[int, ...]) -> str:
        """Only an image has locations."""
        return "worst_case" if self.objective == "local" and not is_image(shape) else self.objective

    def critic_for(self, shape: tuple[int, ...], objective: str) -> nn.Module:
        if objective != "local":
            return self.critic if is_image(shape) else MLPCritic()
        if not is_image(shape):
            raise InputError(
                "The 'local' objective is for images of shape (height, width, channels), at least "
                f"8×8, and these examples have shape {shape}. Choose 'worst_case'."
            )
        return self.local_critic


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
    names = "steps", "batch_size", "attack_steps", "step_fraction", "constant_rate"
    options = {"key": jax.random.key_data(key), **options, **{n: getattr(preset, n) for n in names}}
    options["optimizer"] = "given" if optimizer else "the preset's"
    if optimizer:
        outputs["optimizer"] = first_moves(optimizer, params)
    return Checkpoint(path, options, outputs)


def hardening_rate(steps: int) -> float:
    """A short run gets a lower peak: it has no time to warm up, or to mend what that breaks."""
    return _HARDENING_RATE * min(steps / _FULL_RATE_STEPS, 1)


def get_preset(name: str, examples: int, hardening: bool = False) -> Preset:
    """`hardening` is for an encoder that starts from trained weights."""
    check_choice("preset", name, ("cpu", "paper"))
    if hardening:
        return dataclasses.replace(get_preset(name, examples), **_HARDENING)
    epoch = math.ceil(examples / _BATCH_SIZE)
    if name == "paper":
        return Preset(
            objective="local",
            encoder=Encoder(),
            critic=DotCritic(),
            local_critic=LocalCritic(),
            steps=300 * epoch,
            head_steps=300 * epoch,
            critic_steps=4000,
            attack_steps=10,
            step_fraction=0.25,
            warm_up=0.1,
            constant_rate=1e-4,
        )
    steps = min(max(40 * epoch, 1000), 5000)
    return Preset(
        objective="neighbour",
        encoder=Encoder(width=16, hidden=256, batch_norm=False, centred=True),
        critic=DotCritic(width=16, features=128, batch_norm=False),
        local_critic=LocalCritic(width=16, features=64, scale=0.125),
        steps=steps,
        head_steps=min(steps * 3 // 10, 1000),
        critic_steps=min(steps * 2 // 5, 1000),
        attack_steps=3,
        step_fraction=0.5,
        warm_up=0.3,
    )
