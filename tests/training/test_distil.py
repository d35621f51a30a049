"""Hardening a model that has weights, and training from a teacher."""

import json

import chex
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._training.adopted import adopt
from robust_jax._training.statistics import rebased

BALL = rj.Ball("linf", 0.5, bounds=None)
W = np.float32([[1.0], [1.0]])


@pytest.fixture
def x(rng):
    """The attacker can swamp the second column, and not the first."""
    return np.float32(rng.normal(size=(512, 2)) * [[3, 0.01]])


def linen():
    return nn.Dense(1, use_bias=False).bind({"params": {"kernel": jnp.asarray(W)}})


def from_nnx():
    layers = nnx.Linear(2, 1, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0))
    layers[0].kernel[...] = W
    model = nnx.Sequential(*layers, nnx.BatchNorm(1, rngs=nnx.Rngs(0)))
    model.eval()
    return model


def equinox():
    layer = eqx.nn.Linear(2, 1, use_bias=False, key=jax.random.key(0))
    return eqx.filter_vmap(eqx.tree_at(lambda m: m.weight, layer, jnp.asarray(W.T)))


def function():
    return Partial(lambda w, x: x @ w, jnp.asarray(W))


@pytest.mark.parametrize("make", [linen, from_nnx, equinox, function])
def test_a_linear_model_reaches_the_best_weights_and_the_original_stays(make, key, x):
    model = make()
    before = np.asarray(model(x))
    options = {"steps": 300, "optimizer": optax.adam(optax.cosine_decay_schedule(0.03, 300))}
    trained = rj.train_encoder(key, x, BALL, encoder=model, attack_steps=4, **options)
    np.testing.assert_array_equal(model(x), before)
    found = np.asarray(trained.encode(jnp.eye(2)) - trained.encode(jnp.zeros((2, 2))))[:, 0]
    # The worst case is E (|(w - W) x| + radius |w|_1)^2, which is least at about (1, 0).
    assert 0.9 < found[0] < 1.02 and abs(found[1]) < 0.05
    assert make is linen or type(trained.encode) is type(model)


def test_statistics_stay_and_a_saved_model_opens_without_its_code(key, x, tmp_path):
    model = from_nnx()
    trained = rj.train_encoder(key, x, BALL, encoder=model, steps=20)
    assert not np.allclose(trained.encode(x), model(x))
    chex.assert_trees_all_equal(*(nnx.state(m, nnx.BatchStat) for m in (model, trained.encode)))
    rj.save(tmp_path, trained, ball=BALL)

    def seen(encode):
        slope = jax.vmap(jax.grad(lambda x: jnp.sin(encode(x)).sum()))
        return encode(x[:21]), jax.jit(slope)(x[:6].reshape(2, 3, 2))

    stored, alike = rj.load(tmp_path).encode, rj.load(tmp_path, like=model).encode
    chex.assert_trees_all_close(seen(trained.encode), seen(stored), seen(alike), atol=1e-5)
    assert isinstance(alike, nnx.Sequential)
    with pytest.raises(rj.InputError, match="other weights"):
        rj.load(tmp_path, like=function())
    with pytest.raises(rj.InputError, match="like=model"):
        rj.train_encoder(key, x, BALL, encoder=stored)


def test_an_infinite_gradient_stops_the_training_and_no_nan_is_kept(key, x, tmp_path):
    model = Partial(lambda w, x: x + jnp.sqrt(w), jnp.zeros((1, 2)))
    with pytest.raises(rj.TrainingError, match="infinite gradient"):
        rj.train_encoder(key, x, BALL, encoder=model, steps=5, checkpoint=tmp_path / "kept.npz")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": lambda x: x}, "no weights"),
        ({"encoder": nn.Dense(2), "objective": "distil"}, "hardens a trained model"),
        ({"objective": "infomax", "teacher": lambda x: x}, "'neighbour' or 'certified' objective"),
    ],
)
def test_bad_input(options, message, key, x):
    with pytest.raises(rj.InputError, match=message):
        rj.train_encoder(key, x, BALL, **options)


def test_the_code_keeps_what_the_teacher_looks_at(key, rng):
    x, ball = np.float32(rng.normal(size=(600, 8))), rj.Ball("linf", 0.05, bounds=None)
    encode = rj.train_encoder(key, x, ball, teacher=lambda x: x[:, 3:5], steps=200).encode
    used = np.abs(jax.jit(jax.jacobian(lambda x: encode(x).sum(0)))(x[:64])).mean((0, 1))
    assert used[3:5].min() > 3 * np.delete(used, [3, 4]).max()


def test_a_rate_that_ruins_the_codes_does_not_reach_the_user(key, x, capsys):
    model = function()
    found = rj.train_encoder(key, x, BALL, encoder=model, steps=5, optimizer=optax.adam(3.0))
    assert found.history["loss"][1] > 1 and "spoiled" in capsys.readouterr().err
    assert np.mean((found.encode(x) - model(x)) ** 2) <= 0.25 * model(x).var()


def test_a_short_hardening_moves_the_weights_little(key, x):
    found = rj.train_encoder(key, x, BALL, encoder=function(), steps=8)
    assert 0 < np.abs(found.encode(jnp.eye(2)) - W).max() < 0.002


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=True, momentum=0.999)(nn.Dense(2)(x))


@pytest.fixture
def normalised(key, x):
    return Normalised().bind(Normalised().init(key, x))


def statistics(trained):
    return trained.variables["batch_stats"]["BatchNorm_0"]


def test_batch_statistics_follow_a_long_enough_hardening(normalised, key, x):
    small = rj.Ball("linf", 0.01, bounds=None)

    def harden(**options):
        return rj.train_encoder(key, x, small, encoder=normalised, **options)

    found = harden(steps=400)
    hidden = nn.Dense(2).apply({"params": found.variables["params"]["Dense_0"]}, x)
    np.testing.assert_allclose(statistics(found)["var"], hidden.var(axis=0), rtol=0.3)
    for options in ({"steps": 20}, {"steps": 200, "batch_size": 8}):
        assert (statistics(harden(**options))["var"] == 1).all()
    with pytest.raises(rj.InputError, match="no batch statistics"):
        rj.train_encoder(key, x, BALL, encoder=function(), update_statistics=True)


def test_new_statistics_alone_change_no_output(normalised, x):
    found = rebased(adopt(normalised, x), 3 * x + 1)
    np.testing.assert_allclose(found(x), normalised(x), atol=1e-4)
    np.testing.assert_allclose(found.by_batch(3 * x + 1)[0], normalised(3 * x + 1), atol=1e-3)


def test_statistics_are_pulled_back_with_the_weights(normalised, key, x):
    options = {"steps": 8, "optimizer": optax.adam(3.0), "update_statistics": True}
    found = rj.train_encoder(key, x, BALL, encoder=normalised, **options)
    before = np.asarray(normalised(x))
    assert np.mean((found.encode(x) - before) ** 2) <= 0.25 * before.var(axis=0).mean()


def test_a_checkpoint_from_before_statistics_could_move_ends_as_it_would_have(
    normalised, key, x, tmp_path
):
    def stop(done, total):
        raise KeyboardInterrupt

    def harden(**options):
        return rj.train_encoder(key, x, BALL, encoder=normalised, steps=200, **options)

    path = tmp_path / "kept.npz"
    with pytest.raises(KeyboardInterrupt):
        harden(update_statistics=False, checkpoint=path, progress=stop)
    stored = dict(np.load(path))
    options = json.loads(stored["options"].tobytes())
    del options["objective.update_statistics"]
    np.savez(path, **stored | {"options": np.frombuffer(json.dumps(options).encode(), np.uint8)})
    whole = harden(update_statistics=False)
    chex.assert_trees_all_equal(harden(checkpoint=path).variables, whole.variables)
