"""Whether another device gives the CPU's results, at its default matrix precision."""

import importlib.util
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import robust_jax as rj

Figures = dict[str, tuple[Any, float]]  # Each with the difference that it may show.

# Bounds, distances and projections keep float32. A network's products may round to 10 bits, which
# flips some signs in an attack, and training then takes another path to a similar place.
_FLOAT32, _ROUNDED, _TRAINED = 1e-4, 0.02, 0.1


def primitives() -> Figures:
    rng = np.random.default_rng(0)
    x, far, scores = (rng.uniform(size=(64, 64)).astype(np.float32) for _ in range(3))
    figures = {
        "donsker_varadhan": rj.donsker_varadhan(20 * scores),
        "infonce": rj.infonce(20 * scores),
        "sinkhorn": rj.sinkhorn(scores, epsilon=0.05).cost,
        "exact_transport": jax.jit(rj.exact_transport)(scores).cost,
    }
    for norm, radius in (("linf", 0.1), ("l2", 1.0), ("l1", 4.0)):
        ball = rj.Ball(norm, radius, bounds=(0, 1))
        figures[f"project, {norm}"] = ball.project(far, x)
        figures[f"pgd, {norm}"] = rj.pgd(
            jax.random.key(0), lambda x: jnp.sum(x * (far - 0.5), axis=1), x, ball
        )
        figures[f"monge_adversary, {norm}"] = rj.monge_adversary(x, far, ball).cost
    return {name: (value, _FLOAT32) for name, value in figures.items()}


def _network() -> tuple[Any, np.ndarray, np.ndarray]:
    """A random convolutional network, and digits that it labels itself."""
    rng, x = np.random.default_rng(0), rj.load_dataset("digits").x_test[:96]
    shapes = (3, 3, 1, 4), (144, 32), (32, 4)
    weights = [np.float32(rng.normal(0, math.prod(each[:-1]) ** -0.5, each)) for each in shapes]
    model = Partial(_logits, weights)
    with jax.default_matmul_precision("highest"):
        return model, x, np.asarray(model(x)).argmax(axis=1)


def _logits(weights: list[Any], x: Any) -> Any:
    x = jax.lax.conv_general_dilated(
        x - 0.3, weights[0], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return jax.nn.relu(jax.nn.relu(x).reshape(x.shape[0], -1) @ weights[1]) @ weights[2]


def certificates() -> Figures:
    (model, x, y), key = _network(), jax.random.key(0)
    ball, example = rj.Ball("linf", 0.02, bounds=(0, 1)), 1.5 / len(x)
    with jax.default_matmul_precision("highest"):
        bounds = rj.interval_bounds(model, x, ball)
    plain, branched = (rj.certified_accuracy(model, x, y, ball, branches=n) for n in (0, 128))
    attacked, halved = (
        rj.robust_accuracy(key, model, x, y, ball, batch_size=n) for n in (None, 48)
    )
    smoothed = rj.smoothed_accuracy(key, model, x[:16], y[:16], sigma=0.1, draws=200)
    return {
        "interval_bounds": ((bounds.low, bounds.high), _FLOAT32),
        "certified by bounds": (plain.certified, example),
        "certified by branching": (branched.certified, 2 * example),
        "proved and yet broken": ((branched.proved & ~attacked.survived).sum(), 0),
        "robust_accuracy, two batches": ((attacked.robust, halved.robust), example),
        "smoothed radius": (smoothed.radius, _ROUNDED),
    }


def models() -> Figures:
    """A model of the user's own as a run folder stores it, and one in PyTorch."""
    (model, x, _), ball = _network(), rj.Ball("linf", 0.02, bounds=(0, 1))
    trained = rj.train_encoder(jax.random.key(0), x, ball, encoder=model, steps=1)
    with tempfile.TemporaryDirectory() as folder:
        rj.save(f"{folder}/run", trained, ball=ball)
        found = {"a stored program": rj.load(f"{folder}/run").encode}
    if importlib.util.find_spec("torch"):
        from . import twins

        found["a PyTorch module"] = rj.from_torch(twins.small(), channels_first=True)
    figures = {}
    for name, each in found.items():
        codes, pull_back = jax.vjp(each, jnp.asarray(x))
        figures[name] = codes, _ROUNDED / 10
        figures[f"{name}, gradient"] = (
            pull_back(jnp.ones_like(codes))[0].mean(axis=0),
            _ROUNDED / 10,
        )
    return figures


def procedures() -> Figures:
    data, key = rj.load_dataset("digits"), jax.random.key(0)
    x, ball = data.x_train, rj.Ball("linf", 0.1, bounds=(0, 1))
    first = rj.train_encoder(key, x, ball, steps=1, objective="worst_case")
    full, half = (rj.train_encoder(key, x, ball, steps=200, bfloat16=b) for b in (False, True))
    head = rj.train_head(key, full.encode, x, data.y_train, ball, steps=100)
    accuracy = rj.robust_accuracy(key, head.logits, data.x_test, data.y_test, ball)
    return {
        "first step, nats": (first.history["nats"], _ROUNDED),
        "trained, nats": (full.history["nats"][-50:].mean(), _TRAINED),
        "trained in bfloat16, nats": (half.history["nats"][-50:].mean(), _TRAINED),
        "clean and robust accuracy": ((accuracy.clean, accuracy.robust), _TRAINED / 2),
        "estimate_mi, nats": (rj.estimate_mi(key, x, data.y_train, steps=200).nats, _TRAINED),
    }


def compare(work: Callable[[], Figures], there: Any) -> Iterator[tuple[str, bool]]:
    """A line for each figure, and whether it agrees. `there` is the other device's context."""
    with jax.default_device(jax.devices("cpu")[0]):
        expected = work()
    with there:
        found = work()
    for name, (value, allowed) in expected.items():
        gap = np.abs(np.subtract(*jax.device_get((found[name][0], value)))).max()
        verdict = "agrees" if gap <= allowed else "DIFFERS"
        yield f"  {name:<32}{gap:9.1e} of {allowed:.0e} allowed: {verdict}", bool(gap <= allowed)
