"""Under a user's own mesh, everything gives the one-device answer."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P
from jax.tree_util import Partial

import robust_jax as rj

RNG = np.random.default_rng(0)
X, Y, W = RNG.random((8, 8), np.float32), np.arange(8) % 2, RNG.normal(size=(8, 2)).astype("f")
BALLS = [rj.Ball(norm, 0.3, bounds=(0, 1)) for norm in ("linf", "l2", "l1")]


@pytest.fixture
def mesh():
    if jax.device_count() < 2:
        pytest.skip("A mesh needs two devices")
    with jax.default_device(None), jax.default_matmul_precision("highest"):
        yield jax.make_mesh((2,), ("batch",), devices=jax.devices()[:2])


def put(mesh, array, *spec):
    return jax.device_put(array, jax.NamedSharding(mesh, P(*spec)))


def primitives(x, y, w):
    """The models close over sharded arrays, as users' do."""
    key, square = jax.random.key(0), x[:, : len(x)]
    loss = lambda v: optax.softmax_cross_entropy_with_integer_labels(v @ w, y)  # noqa: E731
    models = lambda v: v @ w, lambda v, z: v @ w @ z.T
    smoothed = lambda v: jnp.sin(jax.lax.conv(v[:, None], w.T[:, None], (1,), "SAME")).sum((1, 2))  # noqa: E731
    return {
        **{f"pgd {b.norm}": rj.pgd(key, loss, x, b, steps=2, start="clean") for b in BALLS},
        **{f"project {b.norm}": b.project(x**2, x) for b in BALLS},
        "convolution": rj.pgd(key, smoothed, x, BALLS[1], steps=2, start="clean"),
        "attacked_mi": rj.attacked_mi(key, *models, x, BALLS[0], steps=2).nats,
        "intervals": rj.interval_bounds(lambda v: jax.nn.relu(v @ w), x, BALLS[1]).high,
        "bounds": rj.donsker_varadhan(square) + rj.infonce(square) + rj.mine(square).nats,
        "sinkhorn": rj.sinkhorn(x, epsilon=0.5).plan,
        "divergence": rj.sinkhorn_divergence(x, x**2, epsilon=0.5).cost,
        "exact": rj.exact_transport(x).cost,
    }


@pytest.mark.parametrize("way", ["eager", "jit under set_mesh", "shard_map"])
def test_primitives(way, mesh):
    given, alone = (put(mesh, X, "batch"), put(mesh, Y, "batch"), put(mesh, W)), jax.jit(primitives)
    if way == "shard_map":
        halves = [alone(X[i : i + 4], Y[i : i + 4], W) for i in (0, 4)]
        expected = jax.tree.map(lambda *each: np.stack(each), *halves)
        stacked = lambda *arrays: jax.tree.map(lambda a: a[None], primitives(*arrays))  # noqa: E731
        specs = {"in_specs": (P("batch"), P("batch"), P()), "out_specs": P("batch")}
        found = jax.jit(jax.shard_map(stacked, mesh=mesh, **specs))(*given)
    else:
        expected = alone(X, Y, W)
        with contextlib.nullcontext() if way == "eager" else jax.set_mesh(mesh):
            found = (primitives if way == "eager" else alone)(*given)
        assert jax.typeof(found["pgd l1"]).sharding.spec[0] == "batch"
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-4, err_msg=name)


def test_a_training_step_of_our_networks(mesh, key):
    x, encoder, critic = (
        X.reshape(2, 4, 8, 1).repeat(2, 1),
        rj.nets.Encoder(2, 4, 3),
        rj.nets.DotCritic(2, 4),
    )
    shapes = (
        jax.eval_shape(encoder.init, key, x),
        jax.eval_shape(critic.init, key, x, x[:, 0, :3, 0]),
    )
    weights = jax.tree.map(lambda each: RNG.uniform(0.1, 0.5, each.shape).astype("f"), shapes)

    @jax.jit
    @jax.grad
    def gradient(weights, x):
        models = lambda x: encoder.apply(weights[0], x), Partial(critic.apply, weights[1])
        return rj.attacked_mi(jax.random.key(0), *models, x, BALLS[0], steps=1).nats

    expected = gradient(weights, x)
    with jax.set_mesh(mesh):
        found = gradient(put(mesh, weights), put(mesh, x, "batch"))
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


def test_procedures_inside_set_mesh(mesh):
    x, y, lead = X - 0.5, Y, W[:, 1] - W[:, 0]
    ball = rj.Ball("linf", 0.05, bounds=None)
    with jax.set_mesh(mesh):
        key, w, data = (
            jax.random.key(0),
            put(mesh, W),
            (put(mesh, x, "batch"), put(mesh, y, "batch")),
        )
        model = Partial(lambda w, x: x @ w, w)
        found = rj.robust_accuracy(key, model, *data, ball)
        head = rj.train_head(key, model, *data, None, steps=2)
        assert head.logits(data[0]).shape == (8, 2)
        assert rj.accuracy_ceiling(*data, ball).accuracy == 1
        with pytest.raises(rj.InputError, match=r"mesh of your own.*Partial"):
            rj.robust_accuracy(key, lambda x: x @ w, *data, ball)
    np.testing.assert_array_equal(
        found.survived, (2 * y - 1) * (x @ lead) > 0.05 * np.abs(lead).sum()
    )
    assert not jnp.isnan(head.history["loss"]).any()
