"""The vulnerability of each feature alone, with all their critics trained at once."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import check_model, in_batches
from .._backend.devices import across_devices
from .._core.arrays import check_data
from .._core.callables import STATIC, Encode, Traced, as_traced
from .._core.checks import check_count
from .._core.messages import Progress
from .._core.scaling import Scaler
from .._core.threat import Ball, check_dataset, rows
from .._information.bounds import donsker_varadhan
from .._training.loop import Batch, Outcome, take
from .._training.modules import Variables
from .critic import Clean, Contested, ScaledCritic, first_critic, fit_critic, score_pairs
from .estimate import LEAST_EXAMPLES, clean_task
from .masking import unmasked
from .split import split_examples


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FeatureVulnerability:
    """Arrays with an entry in nats for each feature of the flattened code.

    Each feature meets its own attack, so the attacked values do not add up to a bound on the
    whole code's. The true clean values do (Zhu et al. 2020, Lemma C.1). The values have no error
    bar: give a thousand examples or more, and compare two keys before ranking close features.

    Attributes:
        clean: I(X; g_i(X)).
        attacked_frozen: The same under attack, by Algorithm 2's frozen critic. It is the lower of
            two attacks: Algorithm 1, and pulling the feature to one value.
        drop: `clean - attacked_frozen`.
        cap: ln(batch size), the most that can be reported.
    """

    clean: np.ndarray
    attacked_frozen: np.ndarray
    drop: np.ndarray
    cap: float


def _column(encode: Traced, feature: Array, x: Array) -> Array:
    return rows(encode(x))[:, feature]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Features:
    """One critic's task for each column of the codes. Parameters have the feature axis first."""

    scalers: tuple[Scaler, Scaler]
    encode: Traced
    ball: Ball | None
    attack_steps: int = dataclasses.field(metadata=STATIC)

    def each(self, work: Callable[..., Any], batch: Batch, *by_feature: Any) -> Any:
        """Maps `work(task, batch, ...)` over the features."""
        (inputs, codes), (x, z) = self.scalers, batch

        def one(feature: Array, scaler: Scaler, column: Array, *rest: Any) -> Any:
            task = Clean((inputs, scaler))
            if self.ball is not None:
                encode = as_traced(Partial(_column, self.encode, feature))
                task = Contested(task.scalers, encode, self.ball, self.attack_steps)
            return work(task, (x, column), *rest)

        return jax.vmap(one)(jnp.arange(z.shape[1]), codes, z.T, *by_feature)

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        def one(task: Clean, batch: Batch, params: Variables, state: Variables) -> Array:
            return task.loss(params, state, key, batch, elapsed)[0]

        # Adam scales each weight alone, so the sum trains each critic as if it were the only one.
        return self.each(one, batch, params, state).sum(), (state, {})


@across_devices("batch")
def _score(key: Array, features: _Features, params: Variables, batch: Batch) -> tuple[Array]:
    """The bounds on one batch, of shape (features, gains)."""

    def one(task: Clean, batch: Batch, params: Variables) -> tuple[Array, ...]:
        return score_pairs(key, task, params, batch)[:1]

    return features.each(one, batch, params)


@across_devices("batch")
def _score_merged(
    key: Array, features: _Features, params: Variables, centres: Array, batch: Batch
) -> Array:
    """Shape (features,): the bound on one batch, with each feature pulled to one value."""

    def one(task: Contested, batch: Batch, params: Variables, centre: Array) -> Array:
        x = task.merged(key, centre[None], batch[0])
        return donsker_varadhan(ScaledCritic(params, task.scalers)(x, task.encode(x)))

    return features.each(one, batch, params, centres)


@procedures.scores
def feature_vulnerability(
    key: Array,
    encode: Encode,
    x: ArrayLike,
    ball: Ball,
    *,
    steps: int | None = None,
    attacked_steps: int | None = None,
    attack_steps: int = 10,
    batch_size: int = 128,
    progress: Progress | None = None,
) -> FeatureVulnerability:
    """Estimates each feature's information, clean and under attack, without labels.

    Every feature has its own critic and its own attack, all run at once under `vmap`. Time and
    memory grow with the number of features, so pass a slice of a wide layer.

    Args:
        key, encode, x, ball, attack_steps, batch_size, progress: As in `vulnerability`.
        steps: Training steps of the clean critics.
        attacked_steps: Their further steps under attack, which cost most. By default half as many.

    Examples:
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> x = np.random.default_rng(0).choice([-1.0, 1.0], (100, 2)) * [1, 0.01]
        >>> found = rj.feature_vulnerability(key, lambda x: x, x, ball, steps=100)
        >>> print(found.drop.argmax())  # The second is within the attacker's reach.
        1
    """
    inputs = check_dataset(x, ball, LEAST_EXAMPLES)
    model = check_model("encode", encode, inputs)
    steps = 300 if steps is None else steps
    check_count("steps", steps)
    check_count("attack_steps", attack_steps)
    short = max(steps // 2, 1) if attacked_steps is None else attacked_steps
    check_count("attacked_steps", short)
    report = progress or (lambda done, total: None)

    split_key, init_key, fit_key, test_key = jax.random.split(key, 4)
    split = split_examples(split_key, len(inputs), batch_size)
    data = inputs[split.order]
    model, _ = unmasked(test_key, model, data[split.test[0]], ball)
    codes = check_data("The output of encode", in_batches(model, data)).reshape(len(data), -1)
    whole, pairs = clean_task(data, codes, split)
    start = first_critic(init_key, pairs[0], pairs[1][:, 0])
    params = jax.tree.map(lambda a: jnp.broadcast_to(a, (codes.shape[1], *a.shape)), start)
    keys, tests = jax.random.split(test_key, len(split.test)), [take(pairs, i) for i in split.test]

    nats = []
    for threat, count, before in ((None, steps, 0), (ball, short, steps)):
        task = _Features(whole.scalers, model, threat, attack_steps)
        stage = lambda done, _, before=before: report(before + done, steps + short)  # noqa: E731
        params = fit_critic(
            fit_key, task, pairs, split, count, start=params, score=_score, progress=stage
        )
        found = [_score(k, task, params, batch)[0] for k, batch in zip(keys, tests, strict=True)]
        nats.append(np.mean(found, axis=0)[:, -1])  # The last gain is 1.
    # Algorithm 1 can stall where a feature saturates, which would make it look robust.
    standard = np.asarray(whole.scalers[1](pairs[1][: split.train]))
    centres = standard[np.abs(standard).argmin(axis=0), np.arange(standard.shape[1])]
    merged = [_score_merged(test_key, task, params, centres, batch) for batch in tests]
    clean, attacked = nats[0], np.minimum(nats[1], np.mean(merged, axis=0))
    return FeatureVulnerability(clean, attacked, clean - attacked, math.log(split.test.shape[1]))
