"""Times PGD-10 and a weight gradient under each lowering: python -m benchmarks.lowering."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import robust_jax as rj

ROUNDS = 7
LOWERINGS = ("conv", "matmul", None)
ENCODERS = {
    "paper": rj.nets.Encoder(),
    "cpu": rj.nets.Encoder(width=16, hidden=256, batch_norm=False),
}


def workloads(encoder: rj.nets.Encoder) -> dict[str, Callable[[], Any]]:
    key = jax.random.key(0)
    x, y = jax.random.uniform(key, (128, 28, 28, 1)), jnp.arange(128) % 10
    ball, head = rj.Ball("linf", 0.1, bounds=(0, 1)), rj.nets.MLPHead(10)
    weights = encoder.init(key, x), head.init(key, jnp.zeros((1, encoder.features)))

    def loss(weights: Any, x: jax.Array) -> jax.Array:
        logits = head.apply(weights[1], encoder.apply(weights[0], x))
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)

    attack = jax.jit(lambda w, x: rj.pgd(key, lambda point: loss(w, point), x, ball))
    gradient = jax.jit(jax.grad(lambda w, x: loss(w, x).mean()))
    return {"PGD-10": lambda: attack(weights, x), "weight gradient": lambda: gradient(weights, x)}


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def main() -> None:
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, batch 128 of 28x28")
    print(f"Seconds: median (least-most) of {ROUNDS} interleaved rounds, after compiling")
    for name, encoder in ENCODERS.items():
        variants = [workloads(encoder.clone(lowering=lowering)) for lowering in LOWERINGS]
        for work in variants[0]:
            rounds = [[seconds(each[work]) for each in variants] for _ in range(ROUNDS + 1)][1:]
            cells = (
                f"{lowering or 'default'} {statistics.median(t):.3f} ({min(t):.3f}-{max(t):.3f})"
                for lowering, t in zip(LOWERINGS, zip(*rounds, strict=True), strict=True)
            )
            print(f"{name:<6}{work:<17}{'   '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
