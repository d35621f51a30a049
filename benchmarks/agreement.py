"""Whether another device gives the CPU's results, at its default matrix precision."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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


def compare(work: Callable[[], Figures], device: Any) -> Iterator[tuple[str, bool]]:
    """A line for each figure, and whether it agrees."""
    with jax.default_device(jax.devices("cpu")[0]):
        expected = work()
    with jax.default_device(device):
        found = work()
    for name, (value, allowed) in expected.items():
        gap = np.abs(np.subtract(found[name][0], value)).max()
        verdict = "agrees" if gap <= allowed else "DIFFERS"
        yield f"  {name:<28}{gap:9.1e} of {allowed:.0e} allowed: {verdict}", bool(gap <= allowed)
