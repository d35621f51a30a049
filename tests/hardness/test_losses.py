import jax
import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj

# At c = 0.8: blunt, Bayes risk, the loss on a positive and on a negative, the link; then margins.
VALUES = {
    "log": (
        [0.69314718056, 0.50040242354, 0.22314355131, 1.6094379124, 1.3862943611],
        [2.126928011, 0.97407698418, 0.69314718056, 0.47407698418, 0.12692801104],
    ),
    "square": ([0.25, 0.16, 0.04, 0.64, 0.6], [2.0, 0.5625, 0.25, 0.0625, 0.0]),
    "matsushita": (
        [0.5, 0.4, 0.25, 1.0, 0.75],
        [2.1180339887, 0.80901699437, 0.5, 0.30901699437, 0.11803398875],
    ),
}


@pytest.fixture(params=VALUES)
def loss(request):
    return rj.ProperLoss(request.param)


def test_values(loss):
    found = [loss.blunt, loss.bayes_risk(0.8), *loss.on_probability([0.8, 0.2]), loss.link(0.8)]
    np.testing.assert_allclose(found, VALUES[loss.name][0], atol=1e-9)
    np.testing.assert_allclose(
        loss.on_margin([-2, -0.5, 0, 0.5, 2]), VALUES[loss.name][1], atol=1e-9
    )
    assert loss.bayes_risk([0, 1]).tolist() == [0, 0]


def test_the_true_probability_is_best_and_the_link_is_canonical(loss):
    c = np.linspace(0.01, 0.99, 99)
    expected = c[:, None] * loss.on_probability(c) + (1 - c[:, None]) * loss.on_probability(1 - c)
    np.testing.assert_array_equal(expected.argmin(axis=1), np.arange(99))
    np.testing.assert_allclose(expected.min(axis=1), loss.bayes_risk(c))
    slope = (loss.bayes_risk(c + 1e-6) - loss.bayes_risk(c - 1e-6)) / 2e-6
    np.testing.assert_allclose(loss.link(c), -slope, atol=1e-6)
    np.testing.assert_allclose(loss.inverse_link(loss.link(c)), c)
    np.testing.assert_allclose(loss.on_margin(loss.link(c)), loss.on_probability(c))


def test_gradients_are_right_at_any_margin(loss):
    margins = jnp.array([-1e6, -50, -1, 0, 1, 50, 1e6])
    slopes = jax.jit(jax.vmap(jax.grad(loss.on_margin)))(margins)
    np.testing.assert_allclose(slopes, -loss.inverse_link(-np.asarray(margins)), rtol=1e-4)


def test_transforms(check_transform):
    loss = rj.ProperLoss("log")
    check_transform(lambda v: loss.bayes_risk(loss.inverse_link(v)), jnp.arange(6.0).reshape(2, 3))


def test_bad_input():
    with pytest.raises(ValueError, match="'matsushita'"):
        rj.ProperLoss("hinge")
    with pytest.raises(ValueError, match="from 0 to 1"):
        rj.ProperLoss("square").link(1.5)
    assert np.isnan(jax.jit(rj.ProperLoss.link)(rj.ProperLoss("square"), 1.5))
