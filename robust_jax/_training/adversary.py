"""The attack that a model trains against."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from .._attacks.pgd import last_iterate
from .._core.callables import STATIC
from .._core.threat import Ball, scaled


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adversary:
    """Each step is `step_fraction` of the radius. The radius rises over the share `warm_up`."""

    ball: Ball
    step_fraction: float
    warm_up: float
    steps: int = dataclasses.field(metadata=STATIC)
    start: str = dataclasses.field(default="random", metadata=STATIC)

    def at(self, elapsed: Array) -> "Adversary":
        """As it is once this share of the training has run."""
        share = jnp.where(elapsed < self.warm_up, elapsed / jnp.maximum(self.warm_up, 1e-9), 1.0)
        return dataclasses.replace(self, ball=scaled(self.ball, share), warm_up=0.0)

    def __call__(self, key: Array, objective: Callable[[Array], Array], x: Array) -> Array:
        if self.steps == 0:
            return x
        steps = self.steps, self.step_fraction
        return last_iterate(key, objective, x, self.ball, *steps, clean=self.start == "clean")
