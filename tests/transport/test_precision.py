"""Costs and masses that float32 cannot hold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj

SOLVERS = [rj.exact_transport, functools.partial(rj.sinkhorn, epsilon=0.05)]
pytestmark = pytest.mark.parametrize("solve", SOLVERS, ids=["exact", "sinkhorn"])


def test_a_large_common_cost_leaves_the_plan(solve):
    found = solve(1e9 + 1 - np.eye(2))
    np.testing.assert_allclose(found.plan, np.eye(2) / 2, atol=1e-6)
    assert float(found.cost) == pytest.approx(1e9)


def test_a_huge_cost_forbids_its_route(solve):
    assert float(solve(np.array([[1, 1e100], [1e100, 2]])).cost) == pytest.approx(1.5)


def test_a_cost_past_float32_is_an_error(solve):
    with pytest.raises(rj.InputError, match="float32"):
        solve(np.array([[1e39, 2e39], [2e39, 1e39]]))


def test_masses_in_half_precision(solve):
    a, costs = jnp.full(3, 1 / 3, jnp.bfloat16), np.float32(2 - np.eye(3))
    for found in (solve(costs, a), jax.jit(solve)(costs, a)):
        assert found.converged and float(found.cost) == pytest.approx(1, abs=1e-4)
