import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist

import robust_jax as rj
from robust_jax._training.adversary import Adversary
from robust_jax._training.descriptors import describe_inputs
from robust_jax._training.neighbours import nearest_neighbours
from robust_jax._training.objectives.worst_case import WorstCase
from robust_jax._training.task import EncoderTask, start

BALL = rj.Ball("linf", 0.3, bounds=None)
SMALL = {"encoder": rj.nets.MLPEncoder(16, 4), "batch_size": 32}


@pytest.fixture
def clusters(rng):
    y = np.arange(200) % 4
    return 3 * np.eye(4, 6)[y] + 0.3 * rng.normal(size=(200, 6)), y


class Counting(nn.Module):
    """Counts its calls in training mode, as batch statistics would."""

    @nn.compact
    def __call__(self, x, train):
        calls = self.variable("batch_stats", "calls", lambda: jnp.zeros(()))
        if train:
            calls.value += 1
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(16)(x))
        return nn.Dense(4)(nn.Dropout(0.05, deterministic=not train)(nn.relu(x)))


@pytest.mark.parametrize("objective", ["neighbour", "worst_case", "infomax", "supervised"])
def test_each_objective_learns_and_its_attack_updates_no_statistics(objective, key, clusters):
    x, y = clusters
    labels = y if objective == "supervised" else None
    options = {"encoder": Counting(), "steps": 200, "objective": objective, "labels": labels}
    trained = rj.train_encoder(key, x, BALL, batch_size=32, **options)
    assert trained.history["nats"].shape == (200,)
    assert trained.history["nats"][-20:].mean() > 1
    assert trained.variables["batch_stats"]["calls"] == 200
    codes = trained.encode(x)
    assert np.mean(y[np.argsort(cdist(codes, codes))[:, 1]] == y) > 0.95


def test_the_seed_decides_the_result(key, clusters):
    first, again, other = (
        rj.train_encoder(k, clusters[0], BALL, steps=5, **SMALL).variables
        for k in (key, jax.random.PRNGKey(0), jax.random.key(1))
    )
    chex.assert_trees_all_equal(first, again)
    assert not np.allclose(first["params"]["code"]["kernel"], other["params"]["code"]["kernel"])


@pytest.mark.usefixtures("full_precision")
def test_beta_weighs_the_encoders_gradient_and_not_the_critics(key, clusters):
    def task(beta):
        return EncoderTask.of(
            WorstCase(critic, 8, beta), Adversary(BALL, 0.5, 0.5, 2), SMALL["encoder"]
        )

    x, critic = clusters[0][:32].astype(np.float32), rj.nets.MLPCritic(8, 4)
    params, state = start(key, WorstCase(critic, 8, 0.5), SMALL["encoder"], x)

    def gradient(beta):
        return jax.jit(jax.grad(lambda p: task(beta).loss(p, state, key, (x,), 1.0)[0]))(params)

    clean, attacked, mixed = gradient(0.0), gradient(1.0), gradient(3.0)
    expected = jax.tree.map(lambda a, b: -2 * a + 3 * b, clean["encoder"], attacked["encoder"])
    chex.assert_trees_all_close(mixed["encoder"], expected, atol=1e-4)
    chex.assert_trees_all_close(mixed["clean"], clean["clean"], atol=1e-5)
    chex.assert_trees_all_close(mixed["attacked"], attacked["attacked"], atol=1e-5)
    assert not np.allclose(clean["encoder"]["code"]["bias"], attacked["encoder"]["code"]["bias"])


def test_the_radius_warms_up(key):
    adversary = Adversary(BALL, step_fraction=1.0, warm_up=0.5, steps=2)
    attack = jax.jit(lambda elapsed: adversary.at(elapsed)(key, jnp.sum, jnp.zeros(1))[0])
    np.testing.assert_allclose(
        [attack(t) for t in (0.0, 0.25, 0.5, 0.9)], [0, 0.15, 0.3, 0.3], 1e-6
    )


def test_an_attacker_who_can_reach_everything_collapses_the_encoder(key, clusters):
    with pytest.raises(rj.TrainingError, match=r"collapsed.*smaller radius"):
        rj.train_encoder(key, clusters[0], rj.Ball("linf", 50, bounds=None), steps=200, **SMALL)


def test_constant_codes_are_a_failure_however_short_the_run(key, clusters):
    dead = nn.Dense(4, kernel_init=nn.initializers.zeros)
    with pytest.raises(rj.TrainingError, match="same code") as caught:
        rj.train_encoder(key, clusters[0], BALL, encoder=dead, optimizer=optax.sgd(0.0), steps=1)
    assert not caught.value.encode(clusters[0]).any()


def test_the_paper_preset_takes_a_step(key, rng):
    x, ball = rng.uniform(size=(4, 8, 8, 1)), rj.Ball("linf", 0.1, bounds=(0, 1))
    trained = rj.train_encoder(key, x, ball, preset="paper", steps=1)
    assert trained.variables["params"]["hidden"]["kernel"].shape == (256, 1024)
    assert trained.history["nats"][0] <= np.log(4)


def test_neighbours_match_brute_force(rng):
    x = rng.normal(size=(80, 5)) * [5, 3, 2, 1, 0.5] + 7
    u, singular, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    points = u * singular**0.7
    expected = np.argsort(cdist(points, points, "cosine"))[:, :4]
    np.testing.assert_array_equal(nearest_neighbours(describe_inputs(x), 3), expected)


def test_a_large_search_finds_nearly_all_neighbours_and_never_the_point_itself(rng, monkeypatch):
    points = rng.normal(size=(3000, 6)).astype(np.float32)
    points[:20], points[-1] = points[0], 1e3
    exact = nearest_neighbours(points, 5)
    monkeypatch.setattr("robust_jax._training.neighbours.MOST_EXACT", 100)
    found = nearest_neighbours(points, 5)
    assert (found[:, 0] == np.arange(3000)).all() and (found[:, 1:] != found[:, :1]).all()
    assert (found[:20] < 20).all() and (found[-1] == exact[-1]).all()
    assert (found[20:] == exact[20:]).mean() > 0.99


def test_bfloat16_trains_alike_and_returns_float32(key, clusters):
    full, half = (
        rj.train_encoder(key, clusters[0], BALL, steps=100, bfloat16=flag, **SMALL)
        for flag in (False, True)
    )
    assert 0 < abs(half.history["nats"][0] - full.history["nats"][0]) < 0.02
    assert half.history["nats"][-20:].mean() > full.history["nats"][-20:].mean() - 0.1 > 0.5
    leaves = jax.tree.leaves((half.variables, half.encode(clusters[0])))
    assert {leaf.dtype.name for leaf in leaves} == {"float32"}


def test_colour_images_are_neighbours_by_texture_and_not_by_brightness(rng):
    y = np.arange(80) % 2
    stripes = np.sin(np.arange(16)[None] * 1.5 + rng.uniform(0, 7, (80, 1)))
    texture = np.where(y[:, None, None], stripes[:, :, None], stripes[:, None, :])
    x = 0.1 * texture[..., None] + rng.uniform(0.1, 0.9, (80, 1, 1, 1)) + np.zeros(3)
    by_pixels = nearest_neighbours(x.reshape(80, -1), 10)[:, 1:]
    by_descriptors = nearest_neighbours(describe_inputs(x.astype(np.float32)), 10)[:, 1:]
    assert np.mean(y[by_descriptors] == y[:, None]) == 1 > np.mean(y[by_pixels] == y[:, None]) + 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "best"}, "objective must be"),
        ({"preset": "gpu"}, "preset must be"),
        ({"labels": np.arange(200)}, "does not use labels"),
        ({"beta": 0.5}, "does not use beta"),
        ({"objective": "supervised"}, "needs labels"),
        ({"objective": "worst_case", "beta": -1}, "at least 0"),
        ({"mirror": True}, "mirror needs images"),
        ({"objective": "infomax", "neighbours": 3}, "does not use neighbours"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"steps": 0}, "steps"),
        ({"bfloat16": "no"}, "bfloat16 must be True or False"),
        ({"steady": "no"}, "steady must be True or False"),
        ({"encoder": jnp.tanh}, "Linen"),
    ],
)
def test_bad_options(options, message, key, clusters):
    with pytest.raises(ValueError, match=message):
        rj.train_encoder(key, clusters[0], BALL, **options)


class OtherFlag(nn.Module):
    @nn.compact
    def __call__(self, x, training=False):
        return nn.BatchNorm(use_running_average=not training)(x)


def test_batch_statistics_train_or_else_there_is_a_warning(key, clusters):
    options = {"steps": 2, "objective": "supervised", "labels": clusters[1]}
    trained = rj.train_encoder(key, clusters[0], BALL, encoder=OtherFlag(), **options)
    assert trained.variables["batch_stats"]["BatchNorm_0"]["mean"].all()
    with pytest.warns(RuntimeWarning, match="never updated"):
        rj.train_encoder(key, clusters[0], BALL, encoder=nn.BatchNorm(True), **options)
