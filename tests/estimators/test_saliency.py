import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax.experiments.saliency import kernel_saliency, roughness


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_linear_models_map_points_from_the_right_class_to_the_wrong(scale, key, rng):
    w, x = scale * rng.normal(size=(5, 2)), rng.normal(size=(2, 5))
    found = rj.saliency(key, lambda x: x @ w, x, np.array([0, 1]))
    np.testing.assert_allclose(found, [w[:, 1] - w[:, 0], w[:, 0] - w[:, 1]], 1e-2)


def test_a_kernels_map_is_the_gradient_of_its_mean(rng):
    x = rng.normal(size=(2, 3, 3, 2))
    (found,) = kernel_saliency(jnp.square, x, np.array([1]))
    np.testing.assert_allclose(found, 2 * x * [0, 1] / 9, atol=1e-6)


def test_the_information_map_is_blank_where_the_encoder_does_not_look(key, rng):
    x = rng.normal(size=(200, 3)).astype(np.float32)
    found = rj.saliency(key, lambda x: x[:, :1], x[:16], train=x, steps=20)
    assert found[:, 0].all() and not found[:, 1:].any()


def test_roughness_is_one_for_noise_and_small_for_a_ramp(rng):
    assert roughness(rng.normal(size=(50, 16, 16, 3))) == pytest.approx(1, abs=0.03)
    assert roughness(np.arange(16.0)[:, None, None] + np.zeros((1, 16, 16, 1))) < 0.02


def test_many_examples_each_get_their_own_map(key, rng):
    x, y = rng.normal(size=(601, 2)), rng.integers(0, 2, 601)
    sign = (2 * y - 1)[:, None]
    np.testing.assert_allclose(rj.saliency(key, jnp.square, x, y), 2 * x * sign * [1, -1], 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"y": [0, 5, 1]}, "2 classes"), ({"y": [0, 1, 1], "steps": 5}, "without labels"), ({}, "20")],
)
def test_bad_input(options, message, key):
    with pytest.raises(rj.InputError, match=message):
        rj.saliency(key, jnp.square, np.eye(3, 2), **options)
