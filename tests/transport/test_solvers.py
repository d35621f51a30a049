import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from ott.geometry.grid import Grid
from ott.geometry.pointcloud import PointCloud
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import robust_jax as rj
from robust_jax._transport import shortlist, simplex

entropic = functools.partial(rj.sinkhorn, epsilon=0.1)
both_solvers = pytest.mark.parametrize("solve", [rj.exact_transport, entropic], ids=["lp", "ent"])


def problem(rng, kind="plain"):
    costs, a, b = rng.uniform(size=(5, 7)), rng.dirichlet(np.ones(5)), rng.dirichlet(np.ones(7))
    if kind == "ties":
        costs = rng.integers(0, 3, (5, 7)).astype(float)
    if kind == "negative":
        costs -= 2
    if kind == "duplicates":
        costs = cdist(rng.integers(0, 2, (5, 2)), rng.integers(0, 2, (7, 2)))
    if kind == "zero weights":
        a[[0, 3]], b[2] = 0, 0
    return costs, a / a.sum(), b / b.sum()


def pot_sinkhorn(costs, a, b, epsilon):
    rows, columns = a > 0, b > 0
    kept = costs[rows][:, columns]
    plan = ot.sinkhorn(a[rows], b[columns], kept, epsilon, stopThr=1e-14, numItermax=10**5)
    return (plan * kept).sum()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("kind", ["plain", "ties", "negative", "duplicates", "zero weights"])
def test_exact_agrees_with_highs(kind, scale, rng, lp_cost):
    compiled = jax.jit(rj.exact_transport)
    for _ in range(5):
        costs, a, b = problem(rng, kind)
        for solve in (rj.exact_transport, compiled):
            found = solve(scale * costs, a, b)
            assert found.converged and (found.plan >= 0).all()
            np.testing.assert_allclose(found.cost / scale, lp_cost(costs, a, b), atol=1e-6)
            np.testing.assert_allclose(found.plan.sum(axis=1), a, atol=1e-6)
            np.testing.assert_allclose(found.plan.sum(axis=0), b, atol=1e-6)


@pytest.mark.parametrize("forbidden", [1, 1e9, 1e30])
def test_exact_agrees_with_assignment_when_routes_are_forbidden(forbidden, rng):
    costs, closed = rng.uniform(size=(300, 300)), rng.uniform(size=(300, 300)) < 0.3
    found = rj.exact_transport(np.where(closed, forbidden, costs))
    best = costs[linear_sum_assignment(np.where(closed, np.inf, costs))].mean()
    np.testing.assert_allclose(found.cost, best, rtol=1e-6)
    assert np.count_nonzero(found.plan) == 300


@pytest.mark.parametrize("rounds", [40, 1])
@pytest.mark.parametrize("kind", ["line", "ties", "hinge", "zero"])
def test_a_shortlist_of_routes_finds_the_optimum_of_all(kind, rounds, rng, monkeypatch):
    monkeypatch.setattr(shortlist, "_MOST_ROUNDS", rounds)
    gaps = cdist(rng.normal(size=(450, 1)), rng.uniform(size=(320, 1)))
    costs = {"line": gaps**2, "ties": gaps.round(), "hinge": (gaps - 0.8).clip(0), "zero": 0 * gaps}
    costs, a, b = costs[kind], rng.dirichlet(np.full(450, 0.3)), rng.dirichlet(np.full(320, 0.3))
    plan = simplex.solve(costs, a, b)
    assert plan.total(costs) == pytest.approx(ot.emd2(a, b, costs), abs=1e-10)
    np.testing.assert_allclose(np.bincount(plan.rows, plan.mass, 450), a, atol=1e-12)
    np.testing.assert_allclose(np.bincount(plan.columns, plan.mass, 320), b, atol=1e-12)
    assert (np.diff(plan.rows) >= 0).all()
    assert (plan.row_prices[:, None] + plan.column_prices[None] <= costs + 1e-9).all()


def test_exact_on_integers_and_masses_that_are_not_one():
    assert rj.exact_transport([[2, 1], [1, 1]]).cost == 1
    found = rj.exact_transport([[2, 1], [1, 1]], [3, 1], [2, 2])
    np.testing.assert_array_equal(found.plan, [[1, 2], [1, 0]])
    assert found.cost == 5


def test_exact_gradients_are_the_plan_and_the_prices(rng, lp_cost):
    costs, a, b = problem(rng, "zero weights")
    gradients = jax.grad(lambda *args: rj.exact_transport(*args).cost, (0, 1, 2))(costs, a, b)
    np.testing.assert_allclose(gradients[0], rj.exact_transport(costs, a, b).plan, atol=1e-6)
    # Moving mass to a row and to a column that had none.
    for da, db in ((np.eye(5)[0] - np.eye(5)[1], 0 * b), (0 * a, np.eye(7)[2] - np.eye(7)[0])):
        slope = (lp_cost(costs, a + 1e-4 * da, b + 1e-4 * db) - lp_cost(costs, a, b)) / 1e-4
        np.testing.assert_allclose(
            (gradients[1] * da).sum() + (gradients[2] * db).sum(), slope, 1e-3
        )


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("kind", ["plain", "ties", "negative", "zero weights"])
def test_sinkhorn_agrees_with_pot(kind, scale, rng):
    costs, a, b = problem(rng, kind)
    found = rj.sinkhorn(scale * costs, a, b, epsilon=0.1 * scale)
    assert found.converged
    np.testing.assert_allclose(found.cost / scale, pot_sinkhorn(costs, a, b, 0.1), atol=3e-4)
    np.testing.assert_allclose(found.cost / scale, (found.plan * costs).sum(), atol=1e-6)


@jax.jit
@functools.partial(jax.grad, argnums=(0, 1, 2, 3))
def sinkhorn_gradients(costs, a, b, epsilon):
    return rj.sinkhorn(costs, a, b, epsilon=epsilon, tolerance=1e-5).cost


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("kind", "epsilon"), [("plain", 0.2), ("plain", 0.02), ("zero weights", 0.1)]
)
def test_sinkhorn_gradients_agree_with_differences_of_pot(kind, epsilon, transposed, rng):
    costs, a, b = problem(rng, kind)
    point = [costs.T, b, a, epsilon] if transposed else [costs, a, b, epsilon]
    for k, gradient in enumerate(sinkhorn_gradients(*point)):
        direction = rng.normal(size=np.shape(point[k]))
        if k in (1, 2):
            direction = rng.dirichlet(np.ones(len(direction))) - point[k]
        moved = [*point[:k], point[k] + 1e-6 * direction, *point[k + 1 :]]
        slope = (pot_sinkhorn(*moved) - pot_sinkhorn(*point)) / 1e-6
        np.testing.assert_allclose((gradient * direction).sum(), slope, rtol=5e-3, atol=5e-4)


@pytest.mark.parametrize("offset", [0, 3000])
def test_a_point_cloud_agrees_with_pot_wherever_it_lies(offset, rng):
    x, z = (np.float32(rng.normal(size=(n, 3)) + offset) for n in (7, 9))
    costs = cdist(x, z, "sqeuclidean")
    plan = ot.sinkhorn([], [], costs, 0.5, method="sinkhorn_log", stopThr=1e-10)
    found = rj.sinkhorn(PointCloud(jnp.asarray(x), jnp.asarray(z), epsilon=0.5), tolerance=1e-6)
    np.testing.assert_allclose(found.plan, plan, atol=1e-5)
    assert found.cost == pytest.approx((plan * costs).sum(), rel=1e-4)


def test_gradients_reach_a_geometrys_points(rng):
    def through_a_cloud(x):
        return rj.sinkhorn(PointCloud(x, z), epsilon=0.5, tolerance=1e-6).cost

    def by_pot(x):
        costs = cdist(x, z, "sqeuclidean")
        return ot.sinkhorn2([], [], costs, 0.5, method="sinkhorn_log", stopThr=1e-12)

    x, way = rng.normal(size=(2, 7, 3))
    z = jnp.asarray(rng.normal(size=(9, 3)))
    slope = (by_pot(x + 1e-4 * way) - by_pot(x - 1e-4 * way)) / 2e-4
    assert (jax.jit(jax.grad(through_a_cloud))(x) * way).sum() == pytest.approx(slope, rel=1e-3)


def test_a_geometry_without_a_matrix_is_refused():
    with pytest.raises(rj.InputError, match="Grid has no cost matrix"):
        rj.sinkhorn(Grid(grid_size=(3, 3)), epsilon=1.0)


def test_sinkhorn_says_when_it_has_not_converged(rng):
    costs, a, b = problem(rng)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        found = rj.sinkhorn(costs, a, b, epsilon=0.001, max_steps=1)
    assert not found.converged and np.abs(found.plan.sum(axis=0) - b).sum() > 0.01
    assert not jax.jit(lambda c: rj.sinkhorn(c, a, b, epsilon=0.001, max_steps=1))(costs).converged
    sharp = rj.sinkhorn(costs, a, b, epsilon=0.003)
    assert sharp.converged and abs(sharp.cost - rj.exact_transport(costs, a, b).cost) < 2e-3


@both_solvers
def test_degenerate_problems_keep_their_value_and_finite_gradients(solve, rng):
    evaluate = jax.jit(jax.value_and_grad(lambda *args: solve(*args).cost, (0, 1, 2)))
    costs, a, b = problem(rng, "zero weights")
    far = np.where((a == 0)[:, None] | (b == 0)[None], 1e12, costs)
    for args, expected in (
        ((far, a, b), evaluate(costs, a, b)[0]),
        ((0 * costs, a, b), 0),
        ((np.full((1, 1), 3.0), np.ones(1), np.ones(1)), 3),
    ):
        value, gradients = evaluate(*args)
        np.testing.assert_allclose(value, expected, atol=1e-6)
        chex.assert_tree_all_finite(gradients)


@both_solvers
def test_transforms(solve, rng, check_transform):
    stacked = (jnp.asarray(np.stack(each)) for each in zip(problem(rng), problem(rng), strict=True))
    check_transform(lambda *args: solve(*args), *stacked)


@both_solvers
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((np.ones((2, 2)), [0.5, 0.5], [0.5, 0.6]), "equal mass.*1 and 1.1"),
        ((np.ones((2, 2)), [1, 1]), "equal mass"),
        (([[0, np.nan], [1, 1]],), r"nan at \[0, 1\]"),
        (([[0, 1], [np.inf, 1]],), "large finite cost"),
        ((np.ones((0, 3)),), "at least one row"),
        ((np.ones(3),), "must be a matrix"),
        ((np.ones((2, 2)), [1.5, -0.5]), r"a\[1\] is -0.5"),
        ((np.ones((2, 2)), None, [np.nan, 1]), r"b\[0\] is nan"),
        ((np.ones((2, 2)), [0, 0], [0, 0]), "all zero"),
        ((np.ones((2, 3)), np.ones(3) / 3), r"shape \(2,\)"),
    ],
)
def test_bad_problems_are_refused(solve, args, message):
    with pytest.raises(ValueError, match=message):
        solve(*args)


@both_solvers
def test_traced_bad_values_give_nan(solve, rng):
    costs, a, b = problem(rng)
    compiled = jax.jit(solve)
    for args in ((costs * np.nan, a, b), (costs, 2 * a, b), (costs, -a, -b)):
        found = compiled(*args)
        assert not found.converged and np.isnan(found.cost) and np.isnan(found.plan).all()


@pytest.mark.parametrize(
    "options", [{"epsilon": 0}, {"epsilon": -1}, {"max_steps": 0}, {"tolerance": np.nan}]
)
def test_bad_sinkhorn_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        entropic(np.ones((2, 2)), **options)


def test_a_huge_problem_is_refused_before_it_is_read():
    with pytest.raises(ValueError, match="Use sinkhorn"):
        rj.exact_transport(np.broadcast_to(0.0, (10**6, 10**6)))


@pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="Only a CPU's threads wait on themselves"
)
def test_the_host_solver_avoids_the_callback_that_can_deadlock():
    program = str(jax.make_jaxpr(rj.exact_transport)(jnp.ones((2, 2))))
    assert "buffer_callback" in program and "pure_callback" not in program
