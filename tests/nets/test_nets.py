import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from robust_jax import nets
from robust_jax._training.modules import initialise
from robust_jax.nets._conv import HalvingConv


@pytest.mark.parametrize("shape", [(2, 8, 8, 1), (2, 7, 10, 3), (3, 5, 3, 6), (2, 5, 6, 8)])
@pytest.mark.parametrize("lowering", ["matmul", "conv", None])
@pytest.mark.usefixtures("full_precision")
def test_every_lowering_is_flaxs_convolution(shape, lowering, rng, monkeypatch):
    monkeypatch.setattr("robust_jax.nets._conv._LARGE", 0)  # The last shape takes four products.
    x = rng.normal(size=shape)
    params = {"kernel": rng.normal(size=(4, 4, shape[-1], 5)), "bias": rng.normal(size=5)}

    def outputs_and_gradients(module):
        def run(params, x):
            y, pull_back = jax.vjp(module.apply, {"params": params}, x)
            return y, pull_back(jnp.arange(y.size).reshape(y.shape) / y.size)

        return jax.jit(run)(params, x)

    expected = outputs_and_gradients(nn.Conv(5, (4, 4), strides=2, padding=1))
    chex.assert_trees_all_close(
        outputs_and_gradients(HalvingConv(5, lowering)), expected, atol=1e-4
    )


@pytest.mark.parametrize("sides", [(7, 7), (14, 14), (9, 4), (33, 5)])
@pytest.mark.usefixtures("full_precision")
def test_a_wide_layer_saves_products_and_keeps_its_precision(sides, rng):
    x = rng.normal(size=(64, *sides, 64)).astype(np.float32)
    kernel = rng.normal(size=(4, 4, 64, 64)).astype(np.float32) / 32
    params = {"params": {"kernel": kernel, "bias": np.zeros(64, np.float32)}}

    def results(module):
        def run(params, x):
            y, pull_back = jax.vjp(module.apply, params, x)
            return y, pull_back(jnp.sin(y)), jax.jvp(lambda x: module.apply(params, x), (x,), (x,))

        return jax.jit(run)(params, x)

    ours, flax = HalvingConv(64, "matmul"), nn.Conv(64, (4, 4), strides=2, padding=1)
    for found, expected in zip(*(jax.tree.leaves(results(m)) for m in (ours, flax)), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4 * float(expected.std()))
    plain = 2 * kernel.size * len(x) * (sides[0] // 2) * (sides[1] // 2)
    assert jax.jit(ours.apply).lower(params, x).cost_analysis()["flops"] < 0.8 * plain
    with jax.default_matmul_precision("float32"):  # As in a loaded model.
        assert jax.jit(ours.apply).lower(params, x).cost_analysis()["flops"] >= plain


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_the_default_lowering_follows_the_backend(platform, native, key):
    encoder, x = nets.Encoder(2, 4, 3), jnp.zeros((2, 8, 8, 1))
    traced = jax.jit(jax.grad(lambda v: encoder.apply(v, x).sum())).trace(
        jax.eval_shape(encoder.init, key, x)
    )
    assert ("convolution" in traced.lower(lowering_platforms=(platform,)).as_text()) == native


def test_the_defaults_are_the_papers(key):
    def kernels(module, *shapes):
        params = jax.eval_shape(module.init, key, *map(jnp.zeros, shapes))["params"]
        return {name: layer["kernel"].shape for name, layer in params.items() if "kernel" in layer}

    convs = {"conv1": (4, 4, 3, 64), "conv2": (4, 4, 64, 128), "conv3": (4, 4, 128, 256)}
    dense = {"hidden": (4096, 1024), "code": (1024, 64)}
    assert kernels(nets.Encoder(), (2, 32, 32, 3)) == convs | dense
    assert kernels(nets.DotCritic(), (2, 32, 32, 3), (2, 64)) == convs
    assert kernels(nets.MLPHead(10), (2, 64)) == {"hidden": (64, 200), "logits": (200, 10)}
    assert kernels(nets.LinearHead(10), (2, 64)) == {"logits": (64, 10)}


@pytest.mark.parametrize("critic", [nets.DotCritic(3, 8), nets.MLPCritic(8, 4)])
@pytest.mark.usefixtures("full_precision")
def test_a_critic_scores_each_pair_alone(critic, key, rng):
    x, z = jnp.asarray(rng.normal(size=(3, 16, 16, 2))), jnp.asarray(rng.normal(size=(4, 5)))
    params, state = initialise(key, critic, x, z)
    params = jax.tree.map(lambda p: p + 0.1 * rng.normal(size=p.shape), params)
    score = jax.jit(lambda x, z: critic.apply({"params": params, **state}, x, z))
    pairs = [[score(a[None], b[None])[0, 0] for b in z] for a in x]
    np.testing.assert_allclose(score(x, z), pairs, rtol=1e-4, atol=1e-4)


def test_images_without_a_channel_axis_are_refused(key):
    with pytest.raises(ValueError, match="channel"):
        nets.Encoder().init(key, jnp.zeros((2, 28, 28)))


@pytest.mark.parametrize(
    ("module", "features", "parameters"),
    [
        # The published counts, with ten classes and no bias before a batch normalisation.
        (nets.VGG16(), 512, 14_724_042),
        (nets.ResNet(18), 512, 11_173_962),
        (nets.ResNet(50), 2048, 23_520_842),
        (nets.DenseNet121(), 1024, 6_956_298),
    ],
)
def test_the_deep_networks_have_their_usual_sizes(module, features, parameters, key):
    codes, variables = jax.eval_shape(module.init_with_output, key, jnp.zeros((2, 32, 32, 3)))
    assert codes.shape == (2, features)
    body = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    assert body + 10 * features + 10 == parameters
