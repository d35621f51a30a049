"""Models of each framework: the right answer, one compilation, and no training mode."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.tree_util import Partial

import robust_jax as rj

BALL = rj.Ball("linf", 0.2, bounds=None)
TRACES = []


def apply(w, x):
    TRACES.append(1)
    return x @ w


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        return apply(self.param("w", nn.initializers.zeros, (3, 2)), x)


class Nnx(nnx.Module):
    def __init__(self, w):
        self.w = nnx.Param(w)

    def __call__(self, x):
        return apply(self.w[...], x)


class Equinox(eqx.Module):
    w: jax.Array

    def __call__(self, one):
        return apply(self.w, one)


LINEN = Linen()
MODELS = {
    "function": lambda w: Partial(apply, w),
    "linen": lambda w: Partial(LINEN.apply, {"params": {"w": w}}),
    "nnx": Nnx,
    "equinox": lambda w: eqx.filter_vmap(Equinox(w)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_new_weights_give_new_answers_without_compiling(kind, key, rng):
    x, y = rng.normal(size=(64, 3)).astype(np.float32), rng.integers(0, 2, 64)
    for attempt in range(2):
        w = rng.normal(size=(3, 2)).astype(np.float32)
        model = MODELS[kind](jnp.asarray(w))
        TRACES.clear()
        found = rj.robust_accuracy(key, model, x, y, BALL)
        lead = w[:, 1] - w[:, 0]
        assert found.robust == np.mean((2 * y - 1) * (x @ lead) > 0.2 * np.abs(lead).sum())
        moved = rj.train_head(key, model, x, y, BALL, steps=2).logits
        assert bool(TRACES) == (attempt == 0)
    assert moved(x).shape == (64, 2)


@pytest.mark.parametrize(
    "layer", [lambda r: nnx.BatchNorm(3, rngs=r), lambda r: nnx.Dropout(0.5, rngs=r)]
)
def test_an_nnx_model_in_training_mode_is_refused_and_left_usable(layer, key, rng):
    x, y = rng.normal(size=(64, 3)).astype(np.float32), rng.integers(0, 2, 64)
    model = nnx.Sequential(layer(nnx.Rngs(0)), nnx.Linear(3, 2, rngs=nnx.Rngs(1)))
    with pytest.raises(ValueError, match="training mode"):
        rj.robust_accuracy(key, model, x, y, BALL)
    model.eval()
    assert rj.robust_accuracy(key, model, x, y, BALL).clean == np.mean(model(x).argmax(1) == y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LINEN, r"Partial\(module.apply"),
        (eqx.nn.Linear(3, 2, key=jax.random.key(0)), "filter_vmap"),
        (lambda x: np.asarray(x), "outside JAX"),
        (lambda x: x if x.sum() > 0 else -x, "outside JAX"),
    ],
)
def test_a_model_that_cannot_be_traced_on_a_batch_is_told_how(model, message, key):
    with pytest.raises(ValueError, match=message):
        rj.robust_accuracy(key, model, np.zeros((8, 3)), np.arange(8) % 2, BALL)
