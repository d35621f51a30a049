"""The rewritten convolutions give the plain ones' results, and none that is slow is left."""

import re

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._attacks import campaign
from robust_jax._backend.cpu import fast_on_a_cpu
from robust_jax._training import loop

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU rewrites")

BALL = rj.Ball("linf", 0.1, bounds=None)
LAST, FIRST = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
# The input, the kernel, strides, padding, the two dilations, the layout and groups.
CASES = {
    "plain": ((2, 7, 6, 3), (3, 3, 3, 8), (1, 1), "SAME", None, None, LAST, 1),
    "strided": ((2, 9, 8, 5), (3, 3, 5, 6), (2, 2), ((1, 1), (1, 1)), None, None, LAST, 1),
    "stem": ((2, 3, 12, 13), (8, 3, 7, 7), (2, 2), "SAME", None, None, FIRST, 1),
    "shortcut": ((2, 7, 8, 5), (1, 1, 5, 6), (2, 2), "VALID", None, None, LAST, 1),
    "patches": ((2, 9, 8, 3), (4, 4, 3, 6), (4, 4), "VALID", None, None, LAST, 1),
    "large patches": ((2, 16, 17, 3), (8, 8, 3, 6), (8, 8), "VALID", None, None, LAST, 1),
    "uneven": ((2, 9, 8, 5), (2, 3, 5, 6), (3, 1), ((2, -1), (0, 3)), None, None, LAST, 1),
    "dilated": ((2, 9, 8, 5), (3, 3, 5, 6), (2, 1), "SAME", None, (2, 3), LAST, 1),
    "transposed": ((2, 4, 5, 6), (4, 3, 6, 2), (1, 1), ((2, 2), (0, 1)), (2, 3), None, LAST, 1),
    "grouped": ((3, 6, 11, 10), (4, 3, 3, 3), (1, 1), "SAME", None, None, FIRST, 2),
    "grouped, small": ((3, 5, 5, 6), (3, 3, 2, 9), (2, 2), "SAME", None, None, LAST, 3),
    "depthwise": ((2, 22, 20, 4), (3, 3, 1, 8), (2, 2), "SAME", None, None, LAST, 4),
    "wide": ((25, 7, 6, 128), (3, 3, 128, 128), (1, 1), ((1, 1), (2, 0)), None, None, LAST, 1),
    "tiny map": ((2, 2, 2, 5), (3, 3, 5, 6), (1, 1), "SAME", None, None, LAST, 1),
    "small map": ((2, 3, 3, 5), (5, 5, 5, 6), (1, 1), "SAME", None, None, LAST, 1),
    "one place": ((2, 2, 2, 5), (3, 3, 5, 6), (2, 2), ((1, 1), (1, 1)), None, None, LAST, 1),
    "1D": ((2, 3, 11), (6, 3, 4), (2,), "SAME", None, None, None, 1),
    "3D": ((2, 2, 5, 4, 5), (6, 2, 3, 2, 3), (2, 1, 2), "SAME", None, None, None, 1),
}


def in_the_fast_layout(text):
    """For each convolution of a compiled program, whether XLA's fast kernel takes it."""
    labels = re.findall(r" convolution\(.*dim_labels=([\w>-]+)", text)
    return [bool(re.fullmatch(r"b(0|01|012)f_\1io->b\1f", each)) for each in labels]


@pytest.mark.parametrize("name", CASES)
def test_values_and_both_gradients_inside_a_loop(name, rng):
    shape, kernel_shape, *options = CASES[name]
    x, kernel = (rng.normal(size=each).astype(np.float32) for each in (shape, kernel_shape))

    def run(x, kernel):
        y, pull_back = jax.vjp(lambda *pair: lax.conv_general_dilated(*pair, *options), x, kernel)
        return y, *pull_back(jnp.sin(jnp.arange(y.size)).reshape(y.shape))

    looped = fast_on_a_cpu(lambda x, kernel: lax.map(lambda x: run(x, kernel), x))
    compiled = jax.jit(looped).lower(np.stack([x, x]), kernel).compile()
    assert all(in_the_fast_layout(compiled.as_text()))
    for found, expected in zip(
        compiled(np.stack([x, x]), kernel), jax.jit(run)(x, kernel), strict=True
    ):
        np.testing.assert_allclose(found[1], expected, atol=1e-4 * float(np.std(expected)))


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(6, (3, 3))(x))
        return nn.remat(nn.Conv)(6, (3, 3), strides=2, feature_group_count=2)(x).mean(axis=(1, 2))


def users_model(kind, key):
    if kind == "linen":
        return Partial(Linen().apply, jax.jit(Linen().init)(key, jnp.zeros((1, 6, 6, 6))))
    if kind == "nnx":
        return nnx.Conv(6, 6, (3, 3), strides=2, use_bias=False, rngs=nnx.Rngs(0))
    if kind == "equinox":
        return eqx.filter_vmap(eqx.nn.Conv2d(6, 6, 3, use_bias=False, key=key))
    return jax.jit(lambda x: lax.conv(x, jnp.arange(324.0).reshape(6, 6, 3, 3), (1, 1), "SAME"))


@pytest.mark.parametrize("kind", ["linen", "nnx", "equinox", "lax"])
def test_an_attack_under_the_users_jit_is_fast_and_follows_the_plain_gradient(kind, key, rng):
    model, x = users_model(kind, key), rng.normal(size=(2, 6, 6, 6)).astype(np.float32)
    score = lambda x: jnp.sum(model(x).reshape(2, -1) ** 2, axis=1)  # noqa: E731
    ball = rj.Ball("l2", 0.1, bounds=None)
    attack = jax.jit(lambda x: rj.pgd(key, score, x, ball, steps=2, step_size=1e-2, start="clean"))
    compiled = attack.lower(x).compile()
    assert {*in_the_fast_layout(compiled.as_text())} == {True}

    def step(x, _):
        slope = jax.grad(lambda x: score(x).sum())(x)
        return x + 1e-2 * slope / jnp.sqrt(jnp.sum(slope**2, axis=(1, 2, 3), keepdims=True)), None

    plain = jax.jit(lambda x: lax.scan(step, x, length=2)[0]).lower(x).compile()
    np.testing.assert_allclose(compiled(x), plain(x), atol=1e-5)
    assert not all(in_the_fast_layout(plain.as_text()))  # Or XLA no longer needs the rewrite.


def test_training_and_scoring_compile_no_slow_convolution(key, rng, monkeypatch):
    def checked(function):
        def call(*arguments):
            static = {
                i: v for i, v in enumerate(arguments) if isinstance(v, bool) or hasattr(v, "init")
            }
            traced = jax.jit(function, static_argnums=[*static]).lower(*arguments)
            layouts.append(in_the_fast_layout(traced.compile().as_text()))
            raise KeyboardInterrupt

        return call

    layouts, x, y = [], rng.normal(size=(8, 6, 6, 6)).astype(np.float32), np.arange(8) % 2
    monkeypatch.setattr(loop, "dispatch", checked(loop.dispatch))
    monkeypatch.setattr(campaign, "apgd", checked(campaign.apgd))
    with pytest.raises(KeyboardInterrupt):
        rj.train_classifier(key, x, y, BALL, encoder=Linen(), optimizer=optax.sgd(0.1))
    model = users_model("linen", key)
    with pytest.raises(KeyboardInterrupt):
        rj.robust_accuracy(
            key, model, x, np.argmax(model(x), axis=1), rj.Ball("l2", 1e-4, bounds=None)
        )
    assert [{*each} for each in layouts] == [{True}, {True}]


def test_a_bfloat16_product_accumulates_in_float32(rng):
    a, b = (jnp.asarray(rng.normal(size=(4, 4)), jnp.bfloat16) for _ in range(2))
    fast = jax.jit(fast_on_a_cpu(jnp.matmul))
    assert re.search(r"dot_general.*bf16>\) -> tensor<4x4xf32>", fast.lower(a, b).as_text())
    np.testing.assert_array_equal(fast(a, b), (a.astype(float) @ b.astype(float)).astype(a.dtype))
