"""Objectives as users write them."""

import dataclasses

import chex
import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import robust_jax as rj

X = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
BALL = rj.Ball("linf", 0.25, bounds=None)
OPTIONS = {"encoder": nn.Dense(1), "optimizer": optax.sgd(0.1), "steps": 200}


class Regression(rj.Objective):
    """Least squares from the first column, with an offset of its own as a bare array."""

    def prepare(self, x, labels, ball):
        return self, (x, self.slope * x[:, 0] + 3)

    def init(self, key, x, z):
        return jnp.zeros(()), 0

    def loss(self, params, state, key, batch, *, encoder, adversary):
        error = jnp.mean((encoder(batch[0])[:, 0] + params - batch[1]) ** 2)
        return error, (state + 1, {"step": state, "radius": adversary.ball.radius})


class Plain(Regression):
    def __init__(self, slope):
        self.slope, self.notes = slope, ["a list", {"of": "text"}]


@dataclasses.dataclass
class Data(Regression):
    slope: float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Registered(Regression):
    slope: float


@flax.struct.dataclass
class Struct(Regression):
    slope: float


@pytest.mark.parametrize("kind", [Plain, Data, Registered, Struct])
def test_any_kind_of_class_trains_to_the_closed_form(kind, key):
    assert 2.0 in jax.tree.leaves(kind(2.0))
    trained = rj.train_encoder(key, X, BALL, objective=kind(2.0), **OPTIONS)
    np.testing.assert_allclose(trained.variables["params"]["kernel"][:, 0], [2, 0], atol=1e-4)
    assert trained.variables["params"]["bias"] == pytest.approx(1.5, abs=1e-3)  # Half of 3 each.
    np.testing.assert_array_equal(trained.history["step"], np.arange(200))
    np.testing.assert_allclose(trained.history["radius"][[0, 30, 199]], [0, 0.125, 0.25], 1e-5)


def test_it_resumes_and_other_attributes_are_refused(key, tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    options = {**OPTIONS, "checkpoint": tmp_path / "c.npz"}
    with pytest.raises(KeyboardInterrupt):
        rj.train_encoder(key, X, BALL, objective=Plain(2.0), progress=stop, **options)
    with pytest.raises(rj.InputError, match=r"slope is 2.0 there and 3.0 here"):
        rj.train_encoder(key, X, BALL, objective=Plain(3.0), **options)
    resumed = rj.train_encoder(key, X, BALL, objective=Plain(2.0), **options)
    straight = rj.train_encoder(key, X, BALL, objective=Plain(2.0), **OPTIONS)
    chex.assert_trees_all_equal(resumed.history, straight.history)


class Probe(rj.Objective):
    needs_labels = True

    def loss(self, params, state, key, batch, *, encoder, adversary):
        x, y = batch
        moved = adversary(key, lambda x: x.sum(axis=(1, 2, 3)), x) - x
        metrics = {"moved": moved.min(), "left": x[:, 0, 0, 0].mean(), "label": y.mean()}
        return jnp.mean(encoder.training(key, x) ** 2), (state, metrics)


def test_it_gets_labels_mirrored_images_an_attack_and_batch_statistics(key):
    x, y = np.zeros((64, 8, 8, 1), np.float32), np.arange(64) % 4
    x[:, :, 0] = np.linspace(0.9, 1.1, 64)[:, None, None]
    options = {"objective": Probe(), "encoder": rj.nets.Encoder(2, 4, 3), "steps": 20}
    with pytest.raises(rj.InputError, match="Probe objective needs labels"):
        rj.train_encoder(key, x, BALL, **options)
    found = rj.train_encoder(key, x, BALL, labels=y, mirror=True, step_fraction=1, **options)
    assert found.history["left"].mean() == pytest.approx(0.5, abs=0.1)
    assert (found.history["label"][0], found.history["moved"][-1]) == pytest.approx((1.5, 0.25))
    assert found.variables["batch_stats"]["conv1_norm"]["mean"].any()


def objective(**methods):
    return type("Mine", (rj.Objective,), methods)()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": Probe}, "an instance"),
        ({"objective": Plain(1.0), "beta": 1}, "built-in"),
        ({"objective": objective(loss=lambda *a, **k: jnp.zeros(()))}, "must return loss"),
        ({"objective": objective(loss=lambda *a, **k: (jnp.zeros(3), ({}, {})))}, "one number"),
        ({"objective": objective(prepare=lambda self, x, *a: (self, x))}, "tuple of arrays"),
    ],
)
def test_a_broken_contract_is_named(options, message, key):
    with pytest.raises(rj.InputError, match=message):
        rj.train_encoder(key, X, BALL, **OPTIONS, **options)
