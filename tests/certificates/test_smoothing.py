"""A smoothed linear classifier is itself, so its true radius is the distance to the boundary."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import robust_jax as rj


def linear(x):
    return jnp.stack([0 * x[:, 0], 3 * x[:, 0] + 4 * x[:, 1]], axis=1)


def test_radii_come_near_the_distance_and_pass_it_as_seldom_as_promised(key, rng):
    x, y = np.float32(rng.normal(0, 0.5, (400, 2))), np.ones(400, int)
    exact = np.maximum(x @ [0.6, 0.8], 0)
    found = rj.smoothed_accuracy(key, linear, x, y, sigma=0.5, draws=500, confidence=0.9)
    near = (exact > 0.1) & (exact < 0.8)
    assert 0.04 < np.mean(found.radius[near] > exact[near]) < 0.17
    assert np.abs(found.radius - exact)[near].mean() < 0.06
    assert found.radius.max() <= 0.5 * norm.ppf(0.1 ** (1 / 500)) + 1e-9
    assert (
        found.clean == np.mean(found.radius > 0) and not found.radius[x @ [0.6, 0.8] < -0.1].any()
    )


def test_a_loaded_model_takes_noise_outside_its_pixels_range(key):
    data, model = rj.load_dataset("digits"), rj.load(Path(__file__).parents[1] / "runs/format_1")
    x, y = data.x_test[:20], data.y_test[:20]
    assert rj.smoothed_accuracy(key, model.logits, x, y, sigma=0.5, draws=64).radius.max() < 0.64


def test_nan_under_the_noise_is_an_error(key):
    with pytest.raises(rj.InputError, match="NaN under the noise"):
        rj.smoothed_accuracy(key, jnp.log, np.float32([[1, 0.1]]), [0], sigma=1)
