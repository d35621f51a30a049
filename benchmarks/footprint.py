"""The arithmetic and memory of the paper preset's encoder training: python -m benchmarks.footprint.

One step is compiled and not run, so any machine can say what an accelerator will need.
"""

import math
from typing import Any

import jax
import numpy as np
import optax

import robust_jax as rj
from robust_jax._training import loop, task
from robust_jax._training.objectives.local import Local, local_bound
from robust_jax._training.presets import get_preset

# An image's shape, the training examples, and the steps of the attack.
DATA = {"MNIST, Fashion-MNIST": ((28, 28, 1), 60_000, 10), "CIFAR-10": ((32, 32, 3), 50_000, 7)}


def footprint(shape: tuple[int, ...], examples: int, attack_steps: int) -> str:
    preset = get_preset("paper", examples).overridden(attack_steps=attack_steps)
    encoder, critic = (
        each.clone(lowering="conv") for each in (preset.encoder, rj.nets.LocalCritic())
    )
    key, x = jax.random.key(0), np.zeros((preset.batch_size, *shape), np.float32)
    params, state = task.start(key, Local(critic), encoder, x)
    weights = {name: {"params": params[name], **state[name]} for name in params}

    def loss(weights: dict, x: jax.Array) -> jax.Array:
        z = encoder.apply(weights["encoder"], x)
        scores: Any = critic.apply(weights["attacked"], jax.lax.stop_gradient(x), z)
        return local_bound(scores)

    # XLA counts a loop's body once, so the passes are counted apart.
    forward, attack, update = (
        (jax.jit(each).lower(weights, x).cost_analysis() or {})["flops"]
        for each in (loss, jax.value_and_grad(loss, 1), jax.grad(loss))
    )
    flops = attack_steps * attack + forward + update

    adversary, adam = preset.adversary(rj.Ball("linf", 0.1, bounds=(0, 1))), optax.adam(1e-4)
    work = task.EncoderTask.of(Local(critic), adversary, encoder)
    now = loop.Snapshot(params, state, jax.eval_shape(adam.init, params))
    step = jax.jit(lambda now, x: loop.dispatch(work, now, key, (x[None],), 0, 1, 1, adam))
    used = step.lower(now, x).compile().memory_analysis()
    size = sum(getattr(used, f"{part}_size_in_bytes") for part in ("argument", "output", "temp"))
    count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
    return (
        f"{count / 1e6:.1f} million weights, {flops / 1e12:.2f} TFLOP a step, {preset.steps:,} "
        f"steps, {flops * preset.steps / 1e15:.0f} PFLOP in all, {size / 2**30:.2f} GiB"
    )


if __name__ == "__main__":
    print(f"JAX {jax.__version__}, compiled for {jax.devices()[0].device_kind}")
    for name, sizes in DATA.items():
        print(f"{name}: {footprint(*sizes)}", flush=True)
