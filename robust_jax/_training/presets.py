"""Architectures and budgets for the hardware at hand."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import optax

from .._checks import check_choice, check_count
from .._threat import Ball
from ..nets import DotCritic, Encoder
from .loop import cosine_adamw, cosine_muon
from .objectives import Adversary

_BATCH_SIZE = 128
# The Donsker-Varadhan critics have unbounded scores, and collapse on photographs at 4e-3.
_PEAK_RATES = {
    "neighbour": 1.5e-2,
    "supervised": 1e-2,
    "worst_case": 1e-3,
    "infomax": 1e-3,
    "head": 1e-2,
}


@dataclasses.dataclass(frozen=True)
class Preset:
    objective: str
    encoder: Encoder
    critic: DotCritic
    steps: int
    head_steps: int
    critic_steps: int
    attack_steps: int
    step_fraction: float  # Of the radius.
    warm_up: float  # Of the steps.
    constant_rate: float | None = None
    batch_size: int = _BATCH_SIZE
    neighbours: int = 10
    temperature: float = 0.2

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("head_steps", self.head_steps)
        check_count("batch_size", self.batch_size, least=2)
        check_count("attack_steps", self.attack_steps)
        check_count("neighbours", self.neighbours)
        for name in ("step_fraction", "temperature"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)!r}.")

    def overridden(self, **options: Any) -> Self:
        return dataclasses.replace(self, **{k: v for k, v in options.items() if v is not None})

    def adversary(self, ball: Ball) -> Adversary:
        # With radius 0 there is nothing to search.
        steps = self.attack_steps if np.any(ball.radius) else 0
        return Adversary(ball, self.step_fraction, self.warm_up, steps)

    def encoder_optimizer(self) -> optax.GradientTransformation:
        if self.constant_rate:
            return optax.adam(self.constant_rate)
        return cosine_muon(_PEAK_RATES[self.objective], self.steps)

    def head_optimizer(self) -> optax.GradientTransformation:
        if self.constant_rate:
            return optax.adam(self.constant_rate)
        return cosine_adamw(_PEAK_RATES["head"], self.steps)


def get_preset(name: str, examples: int) -> Preset:
    check_choice("preset", name, ("cpu", "paper"))
    epoch = math.ceil(examples / _BATCH_SIZE)
    if name == "paper":
        return Preset(
            objective="worst_case",
            encoder=Encoder(),
            critic=DotCritic(),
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
        steps=steps,
        head_steps=min(steps * 3 // 10, 1000),
        critic_steps=min(steps * 2 // 5, 1000),
        attack_steps=3,
        step_fraction=0.5,
        warm_up=0.3,
    )
