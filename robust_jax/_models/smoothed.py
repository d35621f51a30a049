"""Serving the model that `smoothed_accuracy` proves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import bdtr

from .._backend.cpu import fast_on_a_cpu
from .._core.callables import STATIC
from .inputs import Checked

DRAWS = 100
LEAST_DRAWS = 11  # With fewer, even a unanimous vote is too close.
_RISK = 0.001


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Smoothed:
    """The vote of a classifier under Gaussian noise (Cohen et al. 2019).

    The proof needs noise that the attacker does not know, so give each call a new and secret key.

    Attributes:
        base: The classifier without noise, for `smoothed_accuracy`. Nothing is proved of it alone.
        sigma: The noise's standard deviation.
        draws: The votes for each input.
    """

    base: Checked
    sigma: float = dataclasses.field(metadata=STATIC)
    draws: int = dataclasses.field(metadata=STATIC)

    def __call__(self, key: Array, x: Any) -> Array:
        """The logarithms of the classes' shares of the vote."""
        return self.outputs(key, x)["logits"]

    def predict(self, key: Array, x: Any) -> Array:
        """Each input's class, or -1 if the vote is too close.

        It names another class than the exact vote would with a probability of at most 0.001.
        """
        return self.outputs(key, x)["class"]

    def outputs(self, key: Array, x: Any) -> dict[str, Array]:
        """Both of those, from one vote."""
        return _outputs(self, key, self.base.inputs.checked(x, any_size=False))


@jax.jit
@fast_on_a_cpu
def _outputs(model: Smoothed, key: Array, x: Array) -> dict[str, Array]:
    @jax.checkpoint
    def vote(key: Array) -> Array:
        logits = model.base(x + model.sigma * jax.random.normal(key, x.shape, x.dtype))
        # A count has no gradient, so an attack would see none without the softmax's.
        soft = jax.nn.softmax(logits)
        return jax.nn.one_hot(logits.argmax(axis=1), logits.shape[1]) + (
            soft - lax.stop_gradient(soft)
        )

    keys = jax.random.split(key, model.draws)
    none = jax.eval_shape(vote, key)
    votes = lax.scan(lambda so_far, key: (so_far + vote(key), None), jnp.zeros_like(none), keys)[0]
    classes, winner = votes.shape[1], votes.argmax(axis=1)
    second = jnp.where(jax.nn.one_hot(winner, classes, dtype=bool), 0, votes).max(axis=1)
    clear = votes.max(axis=1) >= jnp.asarray(_least_to_win(model.draws))[second.astype(int)]
    shares = (votes + 0.5 / classes) / (model.draws + 0.5)  # None is 0, whose logarithm is -inf.
    return {"logits": jnp.log(shares), "class": jnp.where(clear, winner, -1)}


def _least_to_win(draws: int) -> np.ndarray:
    """By the runner-up's votes, the fewest that a two-sided binomial test takes for a lead."""
    least, first = [], 1
    for second in range(draws // 2 + 1):
        while 2 * bdtr(second, first + second, 0.5) > _RISK:
            first += 1
        least.append(first)
    return np.array(least, np.int32)
