"""Training a classifier on a frozen encoder."""

import dataclasses
import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .._attacks.campaign import PGD_STEPS, logits_under_pgd
from .._backend import procedures
from .._backend.batches import BATCH, check_with_draws, computed, full_batches, in_batches
from .._certificates.accuracy import check_rules
from .._certificates.bounds import margin_bounds, over
from .._certificates.region import Interval, Region
from .._core.arrays import check_data, check_labels
from .._core.callables import STATIC, UNCHANGED, Encode, Traced, as_traced
from .._core.checks import check_choice, check_count, check_positive, check_switch
from .._core.messages import InputError, Progress, Stages
from .._core.pixels import Pixels
from .._core.scaling import Scaler, fit_scaler
from .._core.settings import declared, taking
from .._core.stochastic import one_draw
from .._core.threat import Ball, check_dataset, rows
from .._data.seen import Seen
from ..nets import MLPHead
from .adversary import Adversary
from .loop import STEPS_PER_ROUND, Batch, Outcome, Snapshot, Task, fit
from .modules import Bound, Variables, bind, check_module, initialise
from .optimizers import constant_adam, cosine_adamw
from .presets import get_preset, open_checkpoint
from .settings import HeadTraining
from .views import Views

_MOST_VALIDATION = 1024
_RATE = 1e-2
# Few, small batches under attack would undo a warm start at the usual rate.
_WARM_RATE, _WARM_DECAY = 2e-3, 1.0
_WIDEST = 1e9
NOISY_CODES, _NOISY_STEPS = 20_000, 1500


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Classifier:
    """Inputs to logits: an encoder, standardisation of its codes, and a head."""

    encode: Encode
    scaler: Scaler = dataclasses.field(repr=False)
    head: Bound

    def __call__(self, x: Array) -> Array:
        return self.head(self.scaler(rows(self.encode(x))))

    def on_clean(self, x: np.ndarray) -> np.ndarray:
        """The logits of a whole data set, from codes that may be known already."""
        codes = in_batches(as_traced(self.encode), x)
        return in_batches(as_traced(dataclasses.replace(self, encode=UNCHANGED)), codes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainedHead:
    """The result of `train_head`.

    Attributes:
        logits: Maps a batch of inputs, not codes, to logits. A pytree.
        variables: The head's Flax variables. They apply to standardised codes.
        history: "loss", with an entry for each step.
    """

    logits: Classifier
    variables: Variables = dataclasses.field(repr=False)
    history: dict[str, np.ndarray] = dataclasses.field(repr=False)
    _seen: tuple[Seen, ...] = dataclasses.field(default=(), repr=False, metadata=STATIC)
    _noise: float | None = dataclasses.field(default=None, repr=False, metadata=STATIC)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Probe:
    """Where the codes never change, batches hold them and there is no encoder or adversary."""

    scaler: Scaler
    encode: Traced | None
    adversary: Adversary | None
    head: nn.Module = dataclasses.field(metadata=STATIC)
    views: Views = dataclasses.field(default=Views(), metadata=STATIC)
    random: bool = dataclasses.field(default=False, metadata=STATIC)

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        attack_key, train_key = jax.random.split(key)
        head, (z, y) = bind(self.head, params, state), batch

        def entropy(logits: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(logits, y)

        if self.adversary and self.encode:
            attacked = fresh = self.encode
            if self.random:
                attacked, fresh = (one_draw(fresh, jax.random.fold_in(key, n)) for n in (3, 4))
            model = Classifier(attacked, self.scaler, head)
            z = self.views(jax.random.fold_in(key, 2), z)
            x_adv = self.adversary.at(elapsed)(attack_key, lambda x: entropy(model(x)), z)
            z = rows(fresh(x_adv))
        logits, after = head.training(train_key, self.scaler(z))
        return entropy(logits).mean(), (after, {})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _ProvedProbe:
    """Batches hold the two ends of the codes' intervals."""

    scaler: Scaler
    head: nn.Module = dataclasses.field(metadata=STATIC)

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        ends, y = batch
        head, region = bind(self.head, params, state), Region(Interval(ends[:, 0], ends[:, 1]))
        margins = margin_bounds(lambda z: head(self.scaler(z)), region, y)
        after = head.training(key, self.scaler(ends.mean(axis=1)))[1]
        return jax.nn.logsumexp(margins, axis=1).mean(), (after, {})


def _code_intervals(encode: Traced, ball: Ball, x: Array) -> Array:
    found = over(encode, Region.of(ball, x, careful=False))
    ends = jnp.stack([rows(found.low), rows(found.high)], axis=1)
    # An example without a useful bound must not stop the training.
    ends = jnp.where(jnp.isnan(ends), jnp.array([[[-1], [1]]]) * _WIDEST, ends)
    return jnp.clip(ends, -_WIDEST, _WIDEST)


def _noisy_codes(
    key: Array, encode: Traced, x: np.ndarray, copies: np.ndarray, noise: float, progress: Progress
) -> np.ndarray:
    """Of the rows in `copies`, each with noise of its own."""
    codes, batches = [], full_batches(len(copies), BATCH)
    for number, batch in enumerate(batches, 1):
        clean = x[copies[batch]]
        added = jax.random.normal(jax.random.fold_in(key, number), clean.shape, clean.dtype)
        # An encoder that remembers its codes should not keep these.
        codes.append(computed(encode, np.asarray(clean + noise * added), BATCH))
        progress(number, len(batches))
    return np.concatenate(codes)[: len(copies)]


@procedures.trains
@taking(declared(HeadTraining))
def train_head(
    key: Array,
    encode: Encode,
    x: ArrayLike,
    y: ArrayLike,
    ball: Ball | None,
    *,
    head: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    preset: str = "cpu",
    certified: bool = False,
    noise: float | None = None,
    start: str = "random",
    stop_early: Ball | None = None,
    clean_steps: int = 0,
    progress: Progress | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> TrainedHead:
    """Trains a classifier on the standardised codes of a frozen encoder.

    The options that are not listed are those of `train_encoder`.

    Args:
        key: Seeds the weights, batches and attacks.
        encode: The encoder. It is not changed. A `Stochastic` one is drawn anew at each step.
        x: Training inputs of shape (n, ...).
        y: Class indices of shape (n,).
        ball: The attacker to train against, through the encoder. None trains a standard head.
        head: A Linen module from codes to logits. The default is `nets.MLPHead`.
        certified: Whether to train on interval bounds in `ball`, in place of an attack. The
            encoder is bounded once, so the steps cost little.
        noise: The standard deviation of Gaussian noise to train under, for `smoothed_accuracy`.
            `ball` must be None. At least 20,000 noisy inputs are encoded once, for 1,500 steps.
        start: Where the training attack starts: "random", or "clean" as in Zhu et al.'s code.
        stop_early: Keeps the checkpoint that best survives ten-step PGD in this ball, on a sixth
            of `x` (at most 1,024 examples) that the head does not train on. Ties go to the
            earliest, and `history` still covers every step.
        clean_steps: Steps on clean codes before those under attack. They cost one pass of the
            encoder over `x` in all, so that a costly encoder gets by with few `steps`.

    Examples:
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> y = np.arange(100) % 2
        >>> x = np.eye(2)[y] + np.random.default_rng(0).normal(0, 0.05, (100, 2))
        >>> trained = rj.train_encoder(key, x, ball, steps=50)
        >>> head = rj.train_head(key, trained.encode, x, y, ball, steps=50)
        >>> print((head.logits(x).argmax(axis=1) == y).all())
        True
    """
    if ball is not None or isinstance(x, Pixels):
        x = check_dataset(x, ball or Ball("linf", 0, bounds=None), 2, lazily=True)
    else:
        x = check_data("x", x, least=2)
    labels = check_labels(y, len(x))
    usual = get_preset(preset, len(x))
    steps = usual.head_steps if noise is None else _NOISY_STEPS
    settings = usual.overridden(steps=steps).overridden(**options)
    views, certified = settings.views, check_switch("certified", certified)
    check_choice("start", start, ("random", "clean"))
    views.check(x, ball)
    if certified and views != Views():
        raise InputError("A certified head sees each image one way. Leave out mirror and augment.")
    kept: np.ndarray | slice
    if stop_early is not None:
        if not isinstance(stop_early, Ball):
            raise InputError(f"stop_early must be the Ball to test in, not {stop_early!r}.")
        x = check_dataset(x, stop_early, least=12, lazily=True)
        order = np.asarray(jax.random.permutation(key, len(x)))
        held, kept = np.split(order, [min(len(x) // 6, _MOST_VALIDATION)])
        validation = x[held], labels[held], stop_early
    else:
        kept = slice(None)
    head = MLPHead(int(labels.max()) + 1) if head is None else head
    check_module("head", head)
    whole = as_traced(encode)
    model, draws = check_with_draws("encode", whole, x)
    random = draws > 0
    if random and (certified or stop_early):
        raise InputError("The encoder is random, so leave out certified and stop_early.")
    if noise is not None:
        noise = check_positive("noise", noise)
        if ball or certified or stop_early or clean_steps or random or views != Views():
            raise InputError(
                "noise takes the place of an attack, on an encoder that is not random. Pass None "
                "as ball, and leave out certified, stop_early, clean_steps, mirror and augment."
            )
    # An adversarial head recomputes codes at each step, and needs only their scale beforehand.
    given, ball = ball, ball if ball is not None and np.any(ball.radius) else None
    check_count("clean_steps", clean_steps, least=0)
    if noise:
        copies = np.tile(np.arange(len(x)), -(-NOISY_CODES // len(x)))
        report, noise_key = Stages(progress, [9, 1]), jax.random.fold_in(key, 2)
        codes = _noisy_codes(noise_key, model, x, copies, noise, report[0])
        labels, progress = labels[copies], report[1]
    else:
        sample = x if ball is None or clean_steps else x[:: max(len(x) // 4096, 1)]
        codes = in_batches(model, sample)
    codes = check_data("The output of encode", codes).reshape(len(codes), -1)
    scaler = fit_scaler(codes)

    init_key, fit_key = jax.random.split(key)
    example = codes[:2].astype(np.float32)
    params, state = initialise(init_key, head, example)
    check_classes(bind(head, params, state), example, labels)
    if clean_steps:
        easy, pairs = _Probe(scaler, None, None, head), (codes[kept], labels[kept])
        rates = cosine_adamw(_WARM_RATE, clean_steps, _WARM_DECAY)
        first = fit(init_key, easy, pairs, params, state, rates, batch_size=128, steps=clean_steps)
        params, state = first.last.params, first.last.state
    task: Task
    if certified and ball:
        check_rules(model, x, ball)
        inputs = in_batches(as_traced(Partial(_code_intervals, model, ball)), x)
        task = _ProvedProbe(scaler, head)
    elif ball is None and views == Views() and not random:
        inputs, task = codes, _Probe(scaler, None, None, head)
    else:
        adversary = settings.adversary(ball or Ball("linf", 0, bounds=None))
        adversary = dataclasses.replace(adversary, warm_up=0.0, start=start)
        inputs, task = x, _Probe(scaler, whole, adversary, head, views, random)
    record = {"head": head, "x": x, "y": labels, "ball": given, "stop_early": stop_early}
    record |= {"clean_steps": clean_steps, "start": start, "certified": certified, "noise": noise}
    if clean_steps or noise:
        rates = cosine_adamw(_WARM_RATE, settings.steps, _WARM_DECAY)
    elif settings.constant_rate:
        rates = constant_adam(settings.constant_rate)
    else:
        rates = cosine_adamw(_RATE, settings.steps)
    probe = {"encode": codes[:16] - codes[:16].mean(axis=0, keepdims=True)}
    # Robustness peaks early, so the candidates thin out as training goes on.
    doubling = [STEPS_PER_ROUND << i for i in range(32)]
    trail = fit(
        fit_key,
        task,
        (inputs[kept], labels[kept]),
        params,
        state,
        optimizer or rates,
        batch_size=settings.batch_size,
        steps=settings.steps,
        progress=progress,
        checkpoint=open_checkpoint(checkpoint, key, settings, optimizer, params, record, **probe),
        keep=() if stop_early is None else doubling,
    )

    def classifier(snapshot: Snapshot) -> Classifier:
        return Classifier(whole, scaler, bind(head, snapshot.params, snapshot.state))

    last = trail.last
    if stop_early is not None:
        candidates = [*trail.kept.values(), last]
        last = max(candidates, key=lambda each: _survivors(key, classifier(each), *validation))
    logits = classifier(last)
    return TrainedHead(logits, logits.head.variables, trail.history, (Seen.of(x),), noise)


def check_classes(logits_fn: Encode, example: np.ndarray, labels: np.ndarray) -> None:
    classes = jax.eval_shape(logits_fn, example).shape[-1]
    if labels.max() >= classes:
        raise InputError(f"labels include {labels.max()}, but the head has {classes} classes.")


def _survivors(key: Array, logits: Classifier, x: np.ndarray, y: np.ndarray, ball: Ball) -> int:
    model, size = as_traced(logits), ball.radius / 4
    found = logits_under_pgd(key, model, x, y, ball, step_size=size, steps=PGD_STEPS)
    return int((found.argmax(axis=1) == y).sum())
