import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from scipy.special import rel_entr

import robust_jax as rj


def reference(x, y, a, b, epsilon):
    """From POT's plans, in float64."""

    def entropic(x, y, a, b):
        costs = ot.dist(x, y)
        plan = ot.sinkhorn(a, b, costs, epsilon, "sinkhorn_log", 20_000, 1e-12, warn=False)
        return np.sum(plan * costs) + epsilon * rel_entr(plan, np.outer(a, b)).sum()

    a, b = a / a.sum(), b / b.sum()
    return entropic(x, y, a, b) - (entropic(x, x, a, a) + entropic(y, y, b, b)) / 2


@pytest.fixture
def problem(rng):
    return rng.normal(size=(7, 3)), rng.normal(1, 1, (5, 3)), 1 + rng.random(7), 1 + rng.random(5)


def test_the_value_and_every_derivative_match_pot(problem, rng):
    arguments = *problem, np.float64(2)
    directions = [rng.normal(size=np.shape(each)) for each in arguments]

    def ours(x, y, a, b, epsilon):
        return rj.sinkhorn_divergence(x, y, a, b, epsilon=epsilon, tolerance=1e-5).cost

    value, gradients = jax.jit(jax.value_and_grad(ours, range(5)))(*arguments)
    assert value == pytest.approx(reference(*arguments), rel=1e-5)
    for i, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
        up, down = (
            reference(*arguments[:i], arguments[i] + t * direction, *arguments[i + 1 :])
            for t in (1e-4, -1e-4)
        )
        assert np.sum(gradient * direction) == pytest.approx((up - down) / 2e-4, abs=1e-3)


def test_a_cloud_is_at_rest_on_itself_in_any_order(problem):
    x = problem[0]
    value, slope = jax.value_and_grad(lambda v: rj.sinkhorn_divergence(v, x[::-1], epsilon=2).cost)(
        x
    )
    assert abs(value) < 1e-5 and np.abs(slope).max() < 1e-3
    assert rj.sinkhorn(ot.dist(x, x), epsilon=2).cost > 0.3


def test_a_far_origin_and_a_far_point_without_mass_change_nothing(problem):
    x, y, a, b = problem
    expected = reference(x, y, a, b, 2)
    assert rj.sinkhorn_divergence(x + 1e9, y + 1e9, a, b, epsilon=2).cost == pytest.approx(
        expected, 1e-4
    )
    x, a = np.vstack([x, [1e3] * 3]), np.append(a, 0)
    value, slope = jax.value_and_grad(lambda v: rj.sinkhorn_divergence(v, y, a, b, epsilon=2).cost)(
        x
    )
    assert value == pytest.approx(expected, 1e-4) and np.isfinite(slope).all()


def test_transforms(rng, check_transform):
    x, y = jnp.asarray(rng.normal(size=(2, 2, 4, 3)))
    check_transform(lambda x, y: rj.sinkhorn_divergence(x, y, epsilon=2).cost, x, y, atol=1e-4)


def test_failure_is_never_silent(problem):
    x, y = problem[:2]
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert not rj.sinkhorn_divergence(x, y, epsilon=1e-3, max_steps=1).converged
    assert np.isnan(jax.jit(lambda v: rj.sinkhorn_divergence(v, y, epsilon=2).cost)(x * np.nan))
    with pytest.raises(rj.InputError, match="one shape"):
        rj.sinkhorn_divergence(x, y[:, :2], epsilon=1)
