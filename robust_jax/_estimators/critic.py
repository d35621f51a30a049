"""Fitting a critic, and choosing its checkpoint on validation batches."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import DictKey

from .._attacks.pgd import pgd
from .._backend.devices import across_devices
from .._core.callables import STATIC, Traced
from .._core.messages import Progress
from .._core.scaling import Scaler
from .._core.threat import Ball, rows
from .._information.attacked import attacked_mi
from .._information.bounds import donsker_varadhan
from .._training.adversary import Adversary
from .._training.loop import Batch, Data, Outcome, Snapshot, Task, fit, take
from .._training.modules import Variables, bind, initialise
from .._training.optimizers import cosine_adamw
from ..nets import MLPCritic
from .split import Split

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

    `params` has the network's "weights", and a "gain" on its scores that validation chooses. A
    "lift" starts the scores at their cap, which gives the flat top that bounded noise calls for.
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
        capped = jax.nn.log_sigmoid(scores - (math.log(len(x) - 1) - self.params.get("lift", 0)))
        return self.params["gain"] * capped


def columns(values: Any) -> Any:
    """Gives scalars per example a feature axis."""
    return values[:, None] if values.ndim == 1 else values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Clean:
    """A critic's task on batches of inputs and their codes."""

    scalers: tuple[Scaler, Scaler]

    def scored(self, key: Array, critic: ScaledCritic, batch: Batch) -> Batch:
        return batch

    def trained_on(self, key: Array, critic: ScaledCritic, batch: Batch, elapsed: Array) -> Batch:
        return batch

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        # The hidden layers start silent and are held so at first. Validation thus sees a linear
        # critic, which often does best, before a non-linear one has begun to overfit.
        def held(path: tuple[Any, ...], value: Array) -> Array:
            if DictKey("out") not in path:
                return value
            return jnp.where(elapsed < _LINEAR_SHARE, lax.stop_gradient(value), value)

        weights = jax.tree.map_with_path(held, params)
        critic = ScaledCritic({"weights": weights, **state}, self.scalers)
        x, z = self.trained_on(key, lax.stop_gradient(critic), batch, elapsed)
        return -donsker_varadhan(critic(x, z)), (state, {})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Contested(Clean):
    """The same, with inputs that Algorithm 1 moves against the current critic."""

    encode: Traced
    ball: Ball
    attack_steps: int = dataclasses.field(metadata=STATIC)

    def scored(self, key: Array, critic: ScaledCritic, batch: Batch) -> Batch:
        found = attacked_mi(key, self.encode, critic, batch[0], self.ball, steps=self.attack_steps)
        return found.x_adv, self.encode(found.x_adv)

    def trained_on(self, key: Array, critic: ScaledCritic, batch: Batch, elapsed: Array) -> Batch:
        def loss(x: Array) -> Array:
            return -donsker_varadhan(critic(x, self.encode(x)))

        # A critic collapses as an encoder does if it meets a large radius from the start.
        adversary = Adversary(self.ball, step_fraction=0.5, warm_up=0.5, steps=3)
        x = adversary.at(elapsed)(key, loss, batch[0])
        return x, self.encode(x)

    def merged(self, key: Array, centre: Array, x: Array) -> Array:
        """Inputs whose standardised codes are pulled towards `centre`."""

        def closeness(x: Array) -> Array:
            codes = rows(self.scalers[1](columns(self.encode(x))))
            return -jnp.sum((codes - centre[None]) ** 2, axis=1)

        return pgd(key, closeness, x, self.ball, steps=self.attack_steps, restarts=2, start="clean")


def score_pairs(key: Array, task: Clean, params: Variables, batch: Batch) -> tuple[Array, ...]:
    """The bound at each of `GAINS`, the scores, and the inputs that were scored."""
    critic = ScaledCritic(params, task.scalers)
    x, z = task.scored(key, critic, batch)
    scores = critic(x, z)
    return jax.vmap(lambda gain: donsker_varadhan(gain * scores))(GAINS), scores, x


score_batch = across_devices("batch")(score_pairs)


def first_critic(key: Array, x: np.ndarray, z: np.ndarray) -> Variables:
    return {"weights": initialise(key, CRITIC, x[:2], z[:2])[0], "gain": jnp.ones((), jnp.float32)}


def fit_critic(
    key: Array,
    task: Task,
    pairs: Data,
    split: Split,
    steps: int,
    *,
    start: Variables | None = None,
    score: Callable[..., Sequence[Array]] = score_batch,
    progress: Progress | None = None,
) -> Variables:
    """The checkpoint and gain that do best on the validation batches.

    If `start` and the bounds that `score` returns first have an axis of critics, each has its own.
    """
    init_key, fit_key, validation_key = jax.random.split(key, 3)
    best = start or first_critic(init_key, *pairs)
    best_value = np.full(best["gain"].shape, -np.inf)

    def keep_best(snapshot: Snapshot) -> None:
        nonlocal best_value, best
        params = {"weights": snapshot.params, **snapshot.state}
        found = [score(validation_key, task, params, take(pairs, i))[0] for i in split.validation]
        values = np.mean(jax.device_get(found), axis=0)
        params["gain"] = params["gain"] * GAINS[values.argmax(axis=-1)]
        best = _choose(values.max(axis=-1) > best_value, params, best)
        best_value = np.fmax(best_value, values.max(axis=-1))

    fit(
        fit_key,
        task,
        take(pairs, slice(split.train)),
        best["weights"],
        {name: value for name, value in best.items() if name != "weights"},  # State has no decay.
        cosine_adamw(_LEARNING_RATE, steps, _WEIGHT_DECAY),
        batch_size=split.validation.shape[1],
        steps=steps,
        progress=progress,
        after_round=keep_best,
    )
    return best


@jax.jit
def _choose(better: Array, new: Variables, old: Variables) -> Variables:
    def choose(a: Array, b: Array) -> Array:
        return jnp.where(better.reshape(better.shape + (1,) * (a.ndim - better.ndim)), a, b)

    return jax.tree.map(choose, new, old)
