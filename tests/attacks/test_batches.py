"""A changed batch size changes no score."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import robust_jax as rj

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(150, 6)).astype(np.float32)


def rugged(frequencies, x):
    """Where an attack ends depends on where it starts. With no product, it rounds alike."""
    return jnp.sin(x[:, :3] * frequencies[None]) + 3 * x[:, 3:]


MODEL = Partial(rugged, jnp.array([90.0, 70.0, 110.0]))
Y = np.asarray(MODEL(X)).argmax(axis=1)


def test_robust_accuracy(key):
    ball = rj.Ball("linf", 0.02, bounds=(0, 1))
    small, large = (rj.robust_accuracy(key, MODEL, X, Y, ball, batch_size=n) for n in (24, 150))
    other = rj.robust_accuracy(jax.random.key(1), MODEL, X, Y, ball, batch_size=24)
    assert 0 < small.robust < 1 and (small.pgd, small.robust) == (large.pgd, large.robust)
    np.testing.assert_allclose(small.x_adv, large.x_adv, atol=1e-5)
    assert np.abs(small.x_adv - other.x_adv).max() > 0.01


def test_the_breaking_radius(key):
    ball = rj.Ball("linf", 0.5, bounds=(0, 1))
    both = (rj.breaking_radius(key, MODEL, X, Y, ball, batch_size=n).radius for n in (24, 150))
    assert next(both) == pytest.approx(next(both), rel=1e-3)
