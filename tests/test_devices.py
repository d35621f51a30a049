"""Eight CPU devices give one device's results. JAX fixes their number at start, hence a process."""

import json
import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import robust_jax as rj
from robust_jax._backend.devices import across_devices


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.tanh(nn.BatchNorm(use_running_average=not train)(nn.Dense(8)(x))))


def figures():
    """No batch here divides by eight, except the head's."""
    rng, key, ball = np.random.default_rng(0), jax.random.key(0), rj.Ball("l2", 0.5, bounds=None)
    y = np.arange(150) % 3
    x = (np.eye(3, 5)[y] + 0.3 * rng.normal(size=(150, 5))).astype(np.float32)
    options = {"encoder": Normalised(), "objective": "worst_case", "optimizer": optax.sgd(0.1)}
    trained = rj.train_encoder(key, x, ball, steps=10, batch_size=30, **options)
    head = rj.train_head(key, trained.encode, x, y, None, steps=50)
    accuracy = rj.robust_accuracy(key, head.logits, x[:37], y[:37], ball)
    estimate = rj.estimate_mi(key, x, trained.encode(x), steps=10)
    return {
        "bound": trained.history["nats"].tolist(),
        "statistics": trained.variables["batch_stats"]["BatchNorm_0"]["var"].tolist(),
        "head": head.history["loss"].tolist(),
        "accuracy": [accuracy.clean, accuracy.pgd, accuracy.robust],
        "information": [estimate.nats, estimate.stderr, estimate.cap],
    }


def rows_on_each_device(count):
    def look(x):
        jax.debug.inspect_array_sharding(2 * x, callback=seen.append)
        return jnp.sum(2 * x)

    seen = []
    assert across_devices("x")(look)(np.ones(count, np.float32)) == 2 * count
    return seen[0].shard_shape((-(-count // 8) * 8,))[0]


def test_eight_devices_match_one():
    eight = {**os.environ, "JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    found = json.loads(subprocess.check_output([sys.executable, __file__], env=eight))
    assert found.pop("rows") == [4, 4]
    with jax.default_matmul_precision("highest"):
        expected = figures()
    assert 0 < expected["accuracy"][2] < expected["accuracy"][0]
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-3), name


if __name__ == "__main__":
    print(json.dumps({**figures(), "rows": [rows_on_each_device(n) for n in (32, 30)]}))
