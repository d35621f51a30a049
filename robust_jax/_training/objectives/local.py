"""The loss in the code of Zhu et al. (2020): a bound for each location of the image."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._attacks.pgd import pgd
from ..._messages import InputError
from ...nets import LocalCritic
from .worst_case import WorstCase


def local_bound(scores: Array) -> Array:
    """The mean over locations of their bound, from scores of shape (locations, n, n).

    They set the diagonal to 0 and leave it in the sum, so the value has no cap of ln n.
    """
    n = scores.shape[-1]
    if scores.ndim != 3:
        raise InputError(
            "The 'local' objective needs a critic with a score for each location, of shape "
            f"(locations, n, n), such as nets.LocalCritic. This one gives {scores.shape}."
        )
    own = jnp.eye(n, dtype=bool)[None]
    positives = jnp.where(own, scores, 0).sum(axis=(1, 2)) / n
    others = jax.nn.logsumexp(jnp.where(own, 0, scores), axis=(1, 2))
    return jnp.mean(positives - others) + jnp.log(n * (n - 1.0))


@dataclasses.dataclass(frozen=True)
class Local(WorstCase):
    """At beta 0 it is their Deep InfoMax baseline."""

    learning_rate: ClassVar[float] = 5e-3

    critic: nn.Module = dataclasses.field(default_factory=LocalCritic)
    negatives: None = dataclasses.field(default=None, init=False)
    clean_critic: bool = False

    def shown(self, clean: Array, scored: Array) -> Array:
        # Shown the attacked image, a critic rewards a code for describing the perturbation.
        return clean if self.clean_critic else scored

    def bound(self, scores: Array, average: Array, mask: Array | None) -> tuple[Array, Array]:
        return local_bound(scores), average

    def inputs(self, term: str, key: Array, x: Array, **models: Any) -> Array:
        attack, critic = models["adversary"], models["critic"].folded()
        if term == "clean" or not attack.steps:
            return x

        def loss(point: Array) -> Array:
            shown = self.shown(x, lax.stop_gradient(point))
            return -local_bound(critic(shown, models["encoder"](point)))

        size = attack.ball.radius * attack.step_fraction
        return pgd(key, loss, x, attack.ball, steps=attack.steps, step_size=size, start="clean")
