"""Adversarial training with labels (Madry et al. 2018)."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.stats import entropy

from ..._core.threat import Ball, rows
from ...nets import MLPHead
from ..loop import Batch, Data, Outcome
from ..modules import Variables, bind, initialise
from .base import BuiltIn


@dataclasses.dataclass(frozen=True)
class Supervised(BuiltIn):
    """A head's cross-entropy under attack. H(Y) less that bounds I(Y; Z) from below."""

    learning_rate: ClassVar[float] = 1e-2
    needs_labels: ClassVar[bool] = True

    head: Any = None
    label_entropy: Any = None

    def prepare(self, x: np.ndarray, labels: np.ndarray | None, ball: Ball) -> tuple[Self, Data]:
        y = np.asarray(labels)
        head = MLPHead(int(y.max()) + 1) if self.head is None else self.head
        nats = jnp.asarray(entropy(np.unique_counts(y).counts))
        return dataclasses.replace(self, head=head, label_entropy=nats), (x, y)

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Variables, Variables]:
        params, state = initialise(key, self.head, rows(z))
        return {"partner": params}, {"partner": state}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        _, attack_key, train_key = jax.random.split(key, 3)
        head, (x, y) = bind(self.head, params["partner"], state["partner"], encoder.bfloat16), batch

        def losses(logits: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(logits, y)

        x_adv = adversary(attack_key, lambda x: losses(head(rows(encoder(x)))), x)
        z = rows(encoder.training(train_key, x_adv))
        logits, after = head.training(jax.random.fold_in(train_key, 1), z)
        loss = losses(logits).mean()
        return loss, ({"partner": after}, {"nats": self.label_entropy - loss})
