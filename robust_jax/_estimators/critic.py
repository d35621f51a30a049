"""Fitting a critic, and choosing its checkpoint on validation batches."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.tree_util import DictKey

from .._attacks.pgd import pgd
from .._callables import STATIC, Traced
from .._information.attacked import attacked_mi
from .._information.bounds import donsker_varadhan
from .._scaling import Scaler
from .._threat import Ball, rows
from .._training.loop import Progress, Snapshot, cosine_adamw, fit
from .._training.modules import Variables, bind, initialise
from .._training.objectives import Adversary, Outcome
from ..nets import MLPCritic

CRITIC = MLPCritic()
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.1
_LINEAR_SHARE = 0.2
_WIDEST = 128
# A critic that has overfitted is overconfident, and scores better when toned down.
GAINS = np.array([0.01, 0.1, 0.25, 0.5, 0.7, 0.85, 1.0], np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ScaledCritic:
    """The critic on standardised values, with their tails compressed against outliers.

    `params` has the network's "weights", and a "gain" on its scores that validation chooses.
    """

    params: Variables
    scalers: tuple[Scaler, Scaler]

    def __call__(self, x: Array, z: Array) -> Array:
        pairs = zip(self.scalers, (x, z), strict=True)
        inputs = (4 * jnp.arcsinh(scaler(columns(values)) / 4) for scaler, values in pairs)
        # An Adam step moves a layer's output in proportion to its fan-in. Undamped, the scores
        # of colour images saturate within a few steps, and the estimate stays at 0.
        damped = (each * min(1, _WIDEST / math.prod(each.shape[1:])) for each in inputs)
        scores = bind(CRITIC, self.params["weights"], {})(*damped)
        # With a batch's own pairs among its negatives, the best score is not the log density
        # ratio ln r but ln(r / (r + n - 1)). This lets the network learn the simpler ln r.
        capped = jax.nn.log_sigmoid(scores - math.log(len(x) - 1))
        return self.params["gain"] * capped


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

    def training_batch(
        self, key: Array, critic: ScaledCritic, index: Array, elapsed: Array
    ) -> tuple[Array, Array]:
        return self.batch(key, critic, index)

    def loss(
        self, params: Variables, state: Variables, key: Array, index: Array, elapsed: Array
    ) -> Outcome:
        # The hidden layers start silent and are held so at first. Validation thus sees a linear
        # critic, which often does best, before a non-linear one has begun to overfit.
        def held(path: tuple[Any, ...], value: Array) -> Array:
            if DictKey("out") not in path:
                return value
            return jnp.where(elapsed < _LINEAR_SHARE, lax.stop_gradient(value), value)

        critic = ScaledCritic(
            {"weights": jax.tree.map_with_path(held, params), **state}, self.scalers
        )
        x, z = self.training_batch(key, lax.stop_gradient(critic), index, elapsed)
        return -donsker_varadhan(critic(x, z)), (state, {})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AttackedPairs(Pairs):
    """Inputs that Algorithm 1 moves against the current critic, and their codes."""

    encode: Traced
    ball: Ball
    attack_steps: int = dataclasses.field(metadata=STATIC)

    def batch(self, key: Array, critic: ScaledCritic, index: Array) -> tuple[Array, Array]:
        x = self.x[index]
        x = attacked_mi(key, self.encode, critic, x, self.ball, steps=self.attack_steps).x_adv
        return x, self.encode(x)

    def training_batch(
        self, key: Array, critic: ScaledCritic, index: Array, elapsed: Array
    ) -> tuple[Array, Array]:
        def loss(x: Array) -> Array:
            return -donsker_varadhan(critic(x, self.encode(x)))

        # A critic collapses as an encoder does if it meets a large radius from the start.
        adversary = Adversary(self.ball, step_fraction=0.5, warm_up=0.5, steps=3)
        x = adversary.attack(key, loss, self.x[index], elapsed)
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


@jax.jit
def merge_codes(key: Array, pairs: AttackedPairs, centre: Array, index: Array) -> Array:
    """Inputs whose standardised codes are pulled towards `centre`."""

    def closeness(x: Array) -> Array:
        codes = rows(pairs.scalers[1](columns(pairs.encode(x))))
        return -jnp.sum((codes - centre[None]) ** 2, axis=1)

    x, steps = pairs.x[index], pairs.attack_steps
    return pgd(key, closeness, x, pairs.ball, steps=steps, restarts=2, start="clean")


@jax.jit
def at_each_gain(scores: Array) -> Array:
    return jax.vmap(lambda gain: donsker_varadhan(gain * scores))(GAINS)


def critic_optimizer(steps: int) -> optax.GradientTransformation:
    return cosine_adamw(_LEARNING_RATE, steps, _WEIGHT_DECAY)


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
        weights, _ = initialise(init_key, CRITIC, pairs.x[:2], pairs.z[:2])
        start = {"weights": weights, "gain": jnp.ones((), jnp.float32)}
    best_value, best = -np.inf, start

    def keep_best(snapshot: Snapshot) -> None:
        nonlocal best_value, best
        params = {"weights": snapshot.params, **snapshot.state}
        scores = (score_batch(validation_key, pairs, params, index)[1] for index in validation)
        values = np.mean([at_each_gain(batch) for batch in scores], axis=0)
        if values.max() > best_value:
            best_value = values.max()
            best = {**params, "gain": params["gain"] * GAINS[values.argmax()]}

    fit(
        fit_key,
        pairs,
        start["weights"],
        {"gain": start["gain"]},  # As state, weight decay leaves it alone.
        critic_optimizer(steps),
        examples=train,
        batch_size=validation.shape[1],
        steps=steps,
        progress=progress,
        after_dispatch=keep_best,
    )
    return best
