"""Hardening a trained encoder: an attacked input's code should stay the original's clean code."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._callables import as_traced, in_batches
from ..._messages import InputError
from ..._threat import Ball, rows
from ..loop import Batch, Data, Outcome
from .base import Objective

_SAMPLE = 512


@dataclasses.dataclass(frozen=True)
class Distil(Objective):
    """The squared distance (Schlarmann et al. 2024), over the variance of the original's codes.

    A constant code has the loss 1. The encoder stays in evaluation mode, with frozen statistics.
    """

    _mirror_stream: ClassVar[int] = 1

    original: Any = None
    variance: Any = None

    def prepare(self, x: np.ndarray, labels: np.ndarray | None, ball: Ball) -> tuple[Self, Data]:
        codes = in_batches(as_traced(self.original), x[:: -(-len(x) // _SAMPLE)])
        if not (variance := codes.var(axis=0, dtype=np.float64).sum()):
            raise InputError(
                "encoder gives every input the same code, so there is nothing to keep."
            )
        return dataclasses.replace(self, variance=jnp.asarray(variance, float)), (x,)

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        wanted = self.original(batch[0])

        def distance(x: Array) -> Array:
            return jnp.sum(rows(encoder(x) - wanted).astype(x.dtype) ** 2, axis=1) / self.variance

        x_adv = adversary(jax.random.fold_in(key, 0), distance, batch[0])
        return distance(x_adv).mean(), (state, {})
