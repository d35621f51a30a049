"""What the attacks on a classifier climb, and how they keep their best point."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from .._core.threat import per_example


def margins(logits: Array, y: Array) -> Array:
    """The best wrong logit less the right one: positive where the attacker has won."""
    right = jnp.arange(logits.shape[1])[None] == y[:, None]
    return jnp.where(right, -jnp.inf, logits).max(axis=1) - jnp.where(right, logits, 0).sum(axis=1)


def log_odds(logits: Array, y: Array, target: Array) -> Array:
    """The log-odds of class `target` against `y`, or of all wrong classes where it is -1.

    The second rises with the cross-entropy and has its gradient's direction, but never saturates.
    """
    classes = jnp.arange(logits.shape[1])[None]
    rivals = jnp.where(target[:, None] < 0, classes != y[:, None], classes == target[:, None])
    right = jnp.where(classes == y[:, None], logits, 0).sum(axis=1)
    return jax.nn.logsumexp(jnp.where(rivals, logits, -jnp.inf), axis=1) - right


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Best:
    """Each example's offset of largest margin so far, and whether its logits were always finite."""

    offset: Array
    margin: Array
    finite: Array

    @classmethod
    def empty(cls, x: Array) -> Self:
        return cls(jnp.zeros_like(x), jnp.full(len(x), -jnp.inf, x.dtype), jnp.ones(len(x), bool))

    def update(self, offset: Array, logits: Array, y: Array) -> Self:
        margin = margins(logits, y).astype(self.margin.dtype)
        better = margin >= self.margin  # Accepting ties lets a search cross flat ground.
        return type(self)(
            where(better, offset, self.offset),
            jnp.where(better, margin, self.margin),
            self.finite & jnp.isfinite(logits).all(axis=1),
        )


def where(condition: Array, yes: Array, no: Array) -> Array:
    """Chooses whole examples."""
    return jnp.where(per_example(condition, yes), yes, no)
