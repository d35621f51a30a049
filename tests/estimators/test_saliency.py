import jax.numpy as jnp
import numpy as np
import pytest

from robust_jax._estimators.saliency import (
    information_saliency,
    kernel_saliency,
    loss_saliency,
    roughness,
)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_linear_models_map_points_from_the_right_class_to_the_wrong(scale, rng):
    w, x = scale * rng.normal(size=(5, 2)), rng.normal(size=(2, 5))
    found = loss_saliency(lambda x: x @ w, x, np.array([0, 1]))
    np.testing.assert_allclose(found, [w[:, 1] - w[:, 0], w[:, 0] - w[:, 1]], 1e-2)


def test_a_kernels_map_is_the_gradient_of_its_mean(rng):
    x = rng.normal(size=(2, 3, 3, 2))
    (found,) = kernel_saliency(jnp.square, x, np.array([1]))
    np.testing.assert_allclose(found, 2 * x * [0, 1] / 9, atol=1e-6)


def test_the_information_map_is_blank_where_the_encoder_does_not_look(key, rng):
    x = rng.normal(size=(200, 3)).astype(np.float32)
    found = information_saliency(key, lambda x: x[:, :1], x, x[:16], steps=20)
    assert found[:, 0].all() and not found[:, 1:].any()


def test_roughness_is_one_for_noise_and_small_for_a_ramp(rng):
    assert roughness(rng.normal(size=(50, 16, 16, 3))) == pytest.approx(1, abs=0.03)
    assert roughness(np.arange(16.0)[:, None, None] + np.zeros((1, 16, 16, 1))) < 0.02
