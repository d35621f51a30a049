"""Hardening a trained encoder: an attacked input's code should stay the original's clean code."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ..._backend.batches import in_batches
from ..._core.callables import as_traced
from ..._core.checks import check_positive, check_switch
from ..._core.messages import InputError, note
from ..._core.settings import setting
from ..._core.threat import Ball, rows
from ..._pytorch.model import STATISTICS
from ..loop import Batch, Data, Outcome
from ..modules import Bound
from .base import BuiltIn

_SAMPLE = 512
_MOST_DRIFT, _USEFUL = 0.25, 0.9  # On the scale of the loss, where a constant code has 1.


@dataclasses.dataclass(frozen=True)
class Distil(BuiltIn):
    """The squared distance (Schlarmann et al. 2024), over the variance of the original's codes.

    A constant code has the loss 1. Dropout stays off.
    """

    hardens: ClassVar[bool] = True

    update_statistics: bool = setting(
        None,
        "For distil, let batch normalisation follow the training, which allows larger steps. By "
        "default it does from 200 steps and 16 examples a batch.",
        check_switch,
    )
    noise: float = setting(
        None,
        "For distil, train under Gaussian noise of this standard deviation in place of an attack. "
        "The model is then to be smoothed by that noise, which proves an L2 radius.",
        check_positive,
    )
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

        def distance(z: Array) -> Array:
            return jnp.sum(rows(z - wanted).astype(batch[0].dtype) ** 2, axis=1) / self.variance

        x, key = batch[0], jax.random.fold_in(key, 0)
        if self.noise:
            x += self.noise * jax.random.normal(key, x.shape, x.dtype)
        else:
            x = adversary(key, lambda x: distance(encoder(x)), x)
        z = encoder.by_batch(x) if self.update_statistics else encoder(x)
        return distance(z).mean(), (state, {})

    def finish(self, trained: Bound, start: Bound, x: np.ndarray, loss: np.ndarray) -> Bound:
        """The trained weights, or a point on the way to them if their clean codes have gone astray.

        Clean codes may move further in a run that ends clearly better than a constant under attack.
        """
        if self.noise:  # A smoothed model never meets a clean input.
            return trained
        earned = loss[-max(len(loss) // 20, 3) :].mean() < _USEFUL
        some = x[:: -(-len(x) // _SAMPLE)]
        wanted = in_batches(as_traced(start.folded()), some).astype(np.float64)
        moved_kinds = "params", *[STATISTICS] * bool(self.update_statistics)
        first, last = ({kind: m.variables[kind] for kind in moved_kinds} for m in (start, trained))
        for share in (*0.5 ** np.arange(8), 0):
            between = last if share == 1 else optax.incremental_update(last, first, float(share))
            found = dataclasses.replace(trained, variables={**trained.variables, **between})
            most = _USEFUL if earned and share == 1 else _MOST_DRIFT
            moved = (in_batches(as_traced(found.folded()), some) - wanted) ** 2
            if moved.mean(axis=0).sum() <= most * wanted.var(axis=0).sum():
                break
        if share < 1:
            note(
                f"Hardening spoiled the clean codes, so only {share:.0%} of its change to the "
                "weights is kept. Use more steps, a lower learning rate or a smaller radius."
            )
        return found
