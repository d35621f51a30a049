"""The vulnerability of each feature alone, with all their critics trained at once."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .._callables import STATIC, Encode, Traced, as_traced, check_model, in_batches
from .._checks import check_count, check_data
from .._information.bounds import donsker_varadhan
from .._scaling import Scaler
from .._threat import Ball, check_dataset, per_example, rows
from .._training.loop import Progress, Snapshot, fit
from .._training.modules import Variables, initialise
from .._training.objectives import Outcome
from .critic import (
    CRITIC,
    GAINS,
    AttackedPairs,
    Pairs,
    ScaledCritic,
    at_each_gain,
    critic_optimizer,
    merge_codes,
    score_batch,
)
from .estimate import LEAST_EXAMPLES, Split, make_pairs, split_examples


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

    METRICS: ClassVar[tuple[str, ...]] = ()

    pairs: Pairs
    encode: Traced
    ball: Ball | None
    attack_steps: int = dataclasses.field(metadata=STATIC)

    @property
    def features(self) -> Array:
        return jnp.arange(self.pairs.z.shape[1])

    def single(self, feature: Array) -> Pairs:
        inputs, codes = self.pairs.scalers
        scalers = inputs, Scaler(codes.mean[feature], codes.gain[feature])
        data = self.pairs.x, self.pairs.z[:, feature], scalers
        if self.ball is None:
            return Pairs(*data)
        encode = as_traced(Partial(_column, self.encode, feature))
        return AttackedPairs(*data, encode, self.ball, self.attack_steps)

    def loss(
        self, params: Variables, state: Variables, key: Array, index: Array, elapsed: Array
    ) -> Outcome:
        def one(feature: Array, params: Variables, state: Variables) -> Array:
            return self.single(feature).loss(params, state, key, index, elapsed)[0]

        # Adam scales each weight alone, so the sum trains each critic as if it were the only one.
        return jax.vmap(one)(self.features, params, state).sum(), (state, {})


@jax.jit
def _score(key: Array, task: _Features, params: Variables, index: Array) -> Array:
    """Shape (features, gains): the bound on one batch."""

    def one(feature: Array, params: Variables) -> Array:
        return at_each_gain(score_batch(key, task.single(feature), params, index)[1])

    return jax.vmap(one)(task.features, params)


@jax.jit
def _score_merged(
    key: Array, task: _Features, params: Variables, centres: Array, index: Array
) -> Array:
    """Shape (features,): the bound on one batch, with each feature pulled to one value."""

    def one(feature: Array, params: Variables, centre: Array) -> Array:
        pairs = task.single(feature)
        assert isinstance(pairs, AttackedPairs)
        x = merge_codes(key, pairs, centre[None], index)
        return donsker_varadhan(ScaledCritic(params, pairs.scalers)(x, pairs.encode(x)))

    return jax.vmap(one)(task.features, params, centres)


def _mean_score(key: Array, task: _Features, params: Variables, batches: np.ndarray) -> np.ndarray:
    keys = jax.random.split(key, len(batches))
    return np.mean([_score(k, task, params, i) for k, i in zip(keys, batches, strict=True)], axis=0)


def _fit_critics(
    key: Array, task: _Features, start: Variables, split: Split, steps: int, progress: Progress
) -> Variables:
    """As `fit_critic`, with each feature's own best checkpoint."""
    best_values, best = np.full(len(task.features), -np.inf), start

    def keep_best(snapshot: Snapshot) -> None:
        nonlocal best_values, best
        params = {"weights": snapshot.params, **snapshot.state}
        values = _mean_score(key, task, params, split.validation)
        params["gain"] = params["gain"] * GAINS[values.argmax(axis=1)]
        better = jnp.asarray(values.max(axis=1) > best_values)
        best = jax.tree.map(lambda a, b: jnp.where(per_example(better, a), a, b), params, best)
        best_values = np.maximum(best_values, values.max(axis=1))

    fit(
        key,
        task,
        start["weights"],
        {"gain": start["gain"]},
        critic_optimizer(steps),
        examples=split.train,
        batch_size=split.validation.shape[1],
        steps=steps,
        progress=progress,
        after_dispatch=keep_best,
    )
    return best


def feature_vulnerability(
    key: Array,
    encode: Encode,
    x: ArrayLike,
    ball: Ball,
    *,
    steps: int | None = None,
    attack_steps: int = 10,
    batch_size: int = 128,
    progress: Progress | None = None,
) -> FeatureVulnerability:
    """Estimates each feature's information, clean and under attack, without labels.

    Every feature has its own critic and its own attack, all run at once under `vmap`. Time and
    memory grow with the number of features, so pass a slice of a wide layer.

    Args:
        key, encode, x, ball, attack_steps, batch_size, progress: As in `vulnerability`.
        steps: Training steps of the clean critics. Those under attack take half as many more.
    """
    inputs = check_dataset(x, ball, LEAST_EXAMPLES)
    model = check_model("encode", encode, inputs)
    steps = 300 if steps is None else steps
    check_count("steps", steps)
    check_count("attack_steps", attack_steps)
    short, report = max(steps // 2, 1), progress or (lambda done, total: None)

    split_key, init_key, fit_key, test_key = jax.random.split(key, 4)
    split = split_examples(split_key, len(inputs), batch_size)
    data = np.asarray(inputs)[split.order]
    codes = check_data("The output of encode", in_batches(model, data)).reshape(len(data), -1)
    pairs = make_pairs(data, codes, split)
    weights, _ = initialise(init_key, CRITIC, pairs.x[:2], pairs.z[:2, 0])
    start = {"weights": weights, "gain": jnp.ones((), jnp.float32)}
    params = jax.tree.map(lambda a: jnp.broadcast_to(a, (codes.shape[1], *a.shape)), start)

    nats = []
    for threat, count, before in ((None, steps, 0), (ball, short, steps)):
        task = _Features(pairs, model, threat, attack_steps)
        stage = lambda done, _, before=before: report(before + done, steps + short)  # noqa: E731
        params = _fit_critics(fit_key, task, params, split, count, stage)
        nats.append(_mean_score(test_key, task, params, split.test)[:, -1])  # The last gain is 1.
    # Algorithm 1 can stall where a feature saturates, which would make it look robust.
    standard = np.asarray(pairs.scalers[1](pairs.z[: split.train]))
    centres = standard[np.abs(standard).argmin(axis=0), np.arange(standard.shape[1])]
    merged = [_score_merged(test_key, task, params, centres, index) for index in split.test]
    clean, attacked = nats[0], np.minimum(nats[1], np.mean(merged, axis=0))
    return FeatureVulnerability(clean, attacked, clean - attacked, math.log(split.test.shape[1]))
