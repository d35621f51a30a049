"""The breaking radius, against closed forms and linear programs."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import linprog

import robust_jax as rj

ORDERS = {"linf": (np.inf, 1), "l2": (2, 2), "l1": (1, np.inf)}


def linear(w, x):
    return x @ w


def assert_attained(found, model, x, y, norm):
    broken = np.isfinite(found.radius)
    assert (np.asarray(model(found.x_adv)).argmax(axis=1) != y)[broken].all()
    lengths = np.linalg.norm(found.x_adv - x, ORDERS[norm][0], axis=1)
    np.testing.assert_allclose(lengths, np.where(broken, found.radius, 0), rtol=1e-4)


@pytest.mark.parametrize("norm", ORDERS)
def test_a_linear_models_radius_is_its_distance_to_the_boundary(norm, key, rng):
    w = np.float32(rng.normal(size=(12, 7)) * rng.uniform(0.3, 3, (1, 7)))
    x = np.float32(rng.normal(size=(40, 12)))
    y = (x @ w).argmax(axis=1)
    y[:2] = (y[:2] + 1) % 7
    apart = w.T[y][:, None] - w.T[None]
    lengths = np.linalg.norm(apart, ORDERS[norm][1], axis=2)
    each = np.einsum("nkd,nd->nk", apart, x) / np.where(lengths, lengths, np.nan)
    exact = np.maximum(np.nanmin(each, axis=1), 0)
    most = np.sort(exact)[[-5, -4]].mean()
    model = Partial(linear, w)
    found = rj.breaking_radius(key, model, x, y, rj.Ball(norm, most, bounds=None), batch_size=16)
    np.testing.assert_allclose(found.radius, np.where(exact < most, exact, np.inf), rtol=0.005)
    assert not found.masked
    assert_attained(found, model, x, y, norm)


def least_l1(slope, x):
    """Of a change within [0, 1] that takes slope @ x to 0."""
    bounds = [*((0, 1 - each) for each in x), *((0, each) for each in x)]
    return linprog(np.ones(2 * len(x)), [[*slope, *-slope]], [-slope @ x], bounds=bounds).fun


def test_the_box_counts(key, rng):
    w, x = np.float32(rng.normal(size=(20, 2))), np.float32(rng.random((16, 20)))
    y = (x @ w).argmax(axis=1)
    exact = [least_l1(w[:, c] - w[:, 1 - c], row) for row, c in zip(x, y, strict=True)]
    found = rj.breaking_radius(key, Partial(linear, w), x, y, rj.Ball("l1", 20, bounds=(0, 1)))
    np.testing.assert_allclose(found.radius, exact, rtol=0.01)
    assert np.abs(found.x_adv - 0.5).max() <= 0.5


def test_a_model_without_gradients_is_broken_at_its_own_step(key):
    def rounded(x):
        score = jnp.round(x).sum(axis=1, keepdims=True) - 0.5
        return jnp.concatenate([-score, score], axis=1)

    x, y = np.float32(np.linspace(0.05, 0.45, 8)[:, None] * [[1, 0.5]]), np.zeros(8, int)
    with pytest.warns(RuntimeWarning, match="masked"):
        found = rj.breaking_radius(key, rounded, x, y, rj.Ball("linf", 0.9, bounds=None))
    np.testing.assert_allclose(found.radius, 0.5 - x[:, 0], rtol=0.035)
    assert_attained(found, rounded, x, y, "linf")
