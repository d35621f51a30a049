"""Fitting a critic, and choosing its checkpoint on validation batches."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._callables import Traced
from .._information.attacked import attacked_mi
from .._information.bounds import donsker_varadhan
from .._scaling import Scaler
from .._threat import Ball
from .._training.loop import Progress, Snapshot, cosine_adamw, fit
from .._training.modules import Variables, bind, initialise
from .._training.objectives import Outcome, static
from ..nets import MLPCritic

_CRITIC = MLPCritic()
_LEARNING_RATE = 3e-3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ScaledCritic:
    """The critic on standardised values, with their tails compressed against outliers."""

    params: Variables
    scalers: tuple[Scaler, Scaler]

    def __call__(self, x: Array, z: Array) -> Array:
        pairs = zip(self.scalers, (x, z), strict=True)
        inputs = (4 * jnp.arcsinh(scaler(columns(values)) / 4) for scaler, values in pairs)
        return bind(_CRITIC, self.params, {})(*inputs)


def columns(values: Any) -> Any:
    """Gives scalars per example a feature axis."""
    return values[:, None] if values.ndim == 1 else values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pairs:
    """Fixed inputs and codes."""

    METRICS: ClassVar[tuple[str, ...]] = ()

    x: Array
    z: Array
    scalers: tuple[Scaler, Scaler]

    def batch(self, key: Array, critic: ScaledCritic, index: Array) -> tuple[Array, Array]:
        return self.x[index], self.z[index]

    def loss(
        self, params: Variables, state: Variables, key: Array, index: Array, elapsed: Array
    ) -> Outcome:
        critic = ScaledCritic(params, self.scalers)
        return -donsker_varadhan(critic(*self.batch(key, critic, index))), (state, {})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AttackedPairs(Pairs):
    """Inputs that Algorithm 1 moves against the current critic, and their codes."""

    encode: Traced
    ball: Ball
    attack_steps: int = static()

    def batch(self, key: Array, critic: ScaledCritic, index: Array) -> tuple[Array, Array]:
        x = self.x[index]
        x = attacked_mi(key, self.encode, critic, x, self.ball, steps=self.attack_steps).x_adv
        return x, self.encode(x)


@jax.jit
def score_batch(
    key: Array, pairs: Pairs, params: Variables, index: Array
) -> tuple[Array, Array, Array]:
    """The bound on one batch, its scores, and the inputs that were scored."""
    critic = ScaledCritic(params, pairs.scalers)
    x, z = pairs.batch(key, critic, index)
    scores = critic(x, z)
    return donsker_varadhan(scores), scores, x


def fit_critic(
    key: Array,
    pairs: Pairs,
    train: int,
    validation: np.ndarray,
    steps: int,
    *,
    start: Variables | None = None,
    progress: Progress | None = None,
) -> Variables:
    """Trains on the first `train` pairs. Each row of `validation` indexes one batch."""
    init_key, fit_key, validation_key = jax.random.split(key, 3)
    if start is None:
        start, _ = initialise(init_key, _CRITIC, pairs.x[:2] * 1.0, pairs.z[:2] * 1.0)
    # A critic of zeros scores exactly 0, so one that only overfits is never preferred.
    best_value, best = 0.0, jax.tree.map(np.zeros_like, start)

    def keep_best(snapshot: Snapshot) -> None:
        nonlocal best_value, best
        values = [score_batch(validation_key, pairs, snapshot.params, i)[0] for i in validation]
        if np.mean(values) > best_value:
            best_value, best = float(np.mean(values)), snapshot.params

    fit(
        fit_key,
        pairs,
        start,
        {},
        cosine_adamw(_LEARNING_RATE, steps),
        examples=train,
        batch_size=validation.shape[1],
        steps=steps,
        progress=progress,
        after_dispatch=keep_best,
    )
    return best
