"""Models, precisions and balls as people have them. Each has a known answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import robust_jax as rj
from robust_jax._attacks.search import random_search
from robust_jax._core.callables import as_traced
from robust_jax._estimators.masking import looks_masked


def free(radius, norm="linf", **options):
    return rj.Ball(norm, radius, bounds=None, **options)


X, Y = np.float32([[1, 0, 0], [0.6, 0.5, 0]]), np.array([0, 0])


@pytest.mark.parametrize(
    "logits",
    [
        lambda x: x.at[:, 2].set(-jnp.inf),
        lambda x: jax.nn.log_softmax(1e4 * x),
        lambda x: jnp.log(jax.nn.softmax(300 * x)),
        lambda x: x.astype(jnp.bfloat16),
    ],
    ids=["masked class", "log-probabilities", "infinite ones", "half precision"],
)
@pytest.mark.filterwarnings("ignore:The model's gradients")
def test_logits_of_any_kind(logits, key):
    assert rj.robust_accuracy(key, logits, X, Y, free(0.1)).survived.tolist() == [True, False]


def test_rounding_in_front_is_marked_and_beaten(key, rng):
    x, w = rng.integers(20, 236, (16, 300)) / 255, np.float32(rng.normal(size=300))
    score = (x - 0.5) @ w

    def logits(x):
        return ((jnp.round(255 * x) / 255 - 0.5) @ w)[:, None] * jnp.array([[0.0, 1.0]])

    with pytest.warns(RuntimeWarning, match="masked"):
        found = rj.robust_accuracy(
            key, logits, x, (score > 0) * 1, rj.Ball("linf", 3 / 255, bounds=(0, 1))
        )
    np.testing.assert_array_equal(found.survived, np.abs(score) > 3 / 255 * np.abs(w).sum())


def test_a_gradient_that_misleads_is_marked(key, rng):
    x, ball = np.float32(rng.random((32, 64))), rj.Ball("linf", 0.15, bounds=(0, 1))
    assert looks_masked(key, as_traced(lambda x: x + 0.001 * jnp.sin(1e5 * x)), x, ball)
    assert not looks_masked(key, as_traced(jnp.tanh), x, ball)


def test_a_host_callback_trains_a_head_and_a_critic(key, rng):
    @jax.custom_vjp
    def tanh(x):
        return jax.pure_callback(np.tanh, jax.typeof(x), x)

    def backward(x, g):
        return (jax.pure_callback(lambda x, g: g / np.cosh(x) ** 2, jax.typeof(x), x, g),)

    tanh.defvjp(lambda x: (tanh(x), x), backward)
    x = np.float32(rng.normal(size=(32, 2)))

    def results(encode):
        def nats(w):
            return rj.attacked_mi(key, encode, lambda x, z: w * x @ z.T, x, free(0.1), steps=2).nats

        head = rj.train_head(key, encode, x, (x[:, 0] > 0) * 1, free(0.1), steps=3)
        return [*head.history["loss"], jax.grad(nats)(1.0)]

    np.testing.assert_allclose(results(tanh), results(jnp.tanh), rtol=1e-4)


def test_training_mode_in_one_small_output_is_refused(key, rng):
    def encode(x):
        return jnp.stack([1e4 * x[:, 0], 1e3 * x[:, 1], x[:, 2] - x[:, 2].mean()], axis=1)

    with pytest.raises(rj.InputError, match="training mode"):
        rj.vulnerability(key, encode, rng.normal(size=(40, 3)), free(0.1))


def test_a_scanning_nnx_model_behind_a_lambda_is_told_to_come_itself(key):
    class Stack(nnx.Module):
        def __init__(self):
            self.layers = nnx.vmap(lambda key: nnx.Linear(3, 3, rngs=nnx.Rngs(key)))(
                jax.random.split(key)
            )

        def __call__(self, x):
            return nnx.scan(lambda x, layer: layer(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(
                x, self.layers
            )

    model = Stack()
    for call in (
        lambda: rj.robust_accuracy(key, lambda x: model(x), X, Y, free(0.1)),
        lambda: rj.pgd(key, lambda x: model(x)[:, 0], X, free(0.1)),
    ):
        with pytest.raises(rj.InputError, match="NNX model itself"):
            call()


def test_float32_never_rounds_into_a_result(key):
    x = 1.7e9 + np.array([[-70.0], [70.0]])
    with pytest.raises(rj.InputError, match="float32 is too coarse"):
        rj.robust_accuracy(key, lambda x: jnp.hstack([1.7e9 - x, x - 1.7e9]), x, [0, 1], free(100))
    with pytest.warns(RuntimeWarning, match="float32 is too coarse"):
        rj.robust_accuracy(key, lambda x: x, X * np.float32([[1, 1e7, 1]]), Y, free(0.1))
    with pytest.warns(RuntimeWarning, match="123456789"):
        rj.pgd(key, lambda x: x.sum(1), np.array([[123456789, 0.5]]), free((0, 0.1)))


def test_sixty_four_bits_can_be_turned_on_late(key, rng):
    def robust():
        return rj.robust_accuracy(key, lambda x: x, np.float64(X), Y, free(0.1)).robust

    before = robust()
    jax.config.update("jax_enable_x64", True)
    try:
        assert robust() == before == 0.5
        network = rj.nets.Encoder(width=2, hidden=4)
        trained = rj.train_encoder(
            key, rng.random((32, 8, 8, 1)), free(0.1), encoder=network, steps=2
        )
        assert np.isfinite(trained.history["loss"]).all()
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("block", ["box", "nearly", "fixed"])
def test_no_step_is_spent_on_a_blocked_feature(norm, block, key):
    x, w = np.float32([[1 - 1e-3 * (block == "nearly"), 0.2, 0.2]]), np.float32([1e5, 3, 4])
    ball = (
        free(0.5, norm, fixed=[1, 0, 0]) if block == "fixed" else rj.Ball(norm, 0.5, bounds=(0, 1))
    )
    found = rj.pgd(key, lambda p: (p - x) @ w, x, ball, steps=10, start="clean")
    np.testing.assert_allclose(
        found[0], [1, 0.5, 0.6] if norm == "l2" else [1, 0.2, 0.7], atol=5e-3
    )


@pytest.mark.parametrize("shape", [(900,), (30, 30, 1)])
def test_the_search_asks_only_about_features_that_can_move(shape, key):
    radius = np.isin(np.arange(900), [5, 400, 777]).reshape(shape) * 1.0
    logits = as_traced(
        lambda x: jnp.stack([0 * x.reshape(8, -1)[:, 0], x.reshape(8, -1).sum(1)], 1)
    )
    x = jnp.zeros((8, *shape))
    assert (random_search(key, logits, x, jnp.zeros(8, int), free(radius), x, 40).margin == 3).all()


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_points_that_differ_in_a_fixed_feature_never_meet(norm):
    x, y, ball = [[0, 0], [0, 1], [1, 5], [1.1, 5]], [0, 1, 0, 1], free(1, norm, fixed=[1, 0])
    assert rj.accuracy_ceiling(x, y, ball).accuracy == 0.75
    found = rj.monge_adversary([[0.0, 0.0]], [[3.0, 6.0]], ball)
    assert found.cost == pytest.approx(25) and found.positives.tolist() == [[0, 1]]
