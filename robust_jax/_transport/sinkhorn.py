"""Entropic optimal transport: OTT-JAX's Sinkhorn updates, with an implicit derivative."""

import copy
import dataclasses
import functools
import warnings
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._core.arrays import is_concrete
from .._core.checks import check_count, check_number
from .._core.meshes import on_any_mesh
from .._core.messages import InputError
from .problem import Transport, check_problem, float_type, or_trivial, result, within_range

if TYPE_CHECKING:
    from ott.geometry.geometry import Geometry

_TOLERANCE = 1e-4
_MAX_STEPS = 10_000
_FAR = 1e30  # A route that costs more is as good as forbidden.

_Plans = tuple[Array, Array, Array]

_dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def sinkhorn(
    cost_matrix: "ArrayLike | Geometry",
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    epsilon: ArrayLike | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
) -> Transport:
    """The plan that minimises <plan, cost_matrix> - epsilon × entropy(plan).

    `plan` and `cost` are differentiable in `cost_matrix`, `a`, `b` and `epsilon`. `cost` leaves
    out the entropy term, so once converged it is at least the exact cost, up to the tolerance.

    Args:
        cost_matrix: Finite, of shape (n, m). Or a geometry of OTT-JAX, such as a `PointCloud`. Its
            whole matrix is then computed, and gradients reach its points.
        a: The rows' masses, of shape (n,). By default 1 / n each.
        b: The columns' masses, of shape (m,) and of the same sum. By default 1 / m each.
        epsilon: Above 0, in the units of the costs. Smaller is closer to exact, and slower. Only
            a geometry has a default, which is its own.
        tolerance: The share of the mass that may end in the wrong column. By default 1e-4.
        max_steps: The most iterations. By default 10,000.

    Returns:
        A `Transport`. If the plan misses the tolerance, `converged` is False, and a call that is
        not traced also warns. Traced values that would have raised give NaN.

    Examples:
        >>> found = rj.sinkhorn(jnp.array([[0.0, 1.0], [1.0, 0.0]]), epsilon=1.0)
        >>> print(f"{found.cost:.3f}", found.converged)
        0.269 True
    """
    matrix: Any = cost_matrix
    if hasattr(matrix, "epsilon_scheduler"):
        matrix, epsilon = _of_geometry(matrix, epsilon)
    if epsilon is None:
        raise InputError("sinkhorn needs epsilon=, in the units of the costs.")
    costs, supply, demand = check_problem(matrix, a, b)
    tolerance, max_steps = check_options(epsilon, tolerance, max_steps)
    dtype, least = float_type(costs), None
    if is_concrete(costs) and costs.dtype.itemsize > dtype.itemsize:
        costs, least = _reduced(costs)
    arrays = (jnp.asarray(each, dtype) for each in (costs, supply, demand, epsilon))
    found = _solve(*arrays, tolerance=tolerance, max_steps=max_steps)
    if least is not None:
        if is_concrete(supply, demand, found.cost):
            forbidden = np.asarray(found.plan)[costs >= _FAR].any() and found.converged
            within_range(np.inf if forbidden else least[0] @ supply + least[1] @ demand, dtype)
        shifts = (jnp.asarray(each, dtype) * found.plan.sum(1 - k) for k, each in enumerate(least))
        found = dataclasses.replace(found, cost=found.cost + sum(each.sum() for each in shifts))
    warn_unless(found.converged, "sinkhorn", max_steps)
    return found


@jax.default_matmul_precision("highest")
def _of_geometry(geometry: Any, epsilon: ArrayLike | None) -> tuple[Array, ArrayLike]:
    from ott.geometry import costs, pointcloud

    # Far from the origin, OTT-JAX's squared distances lose their digits. Two scales depend on it.
    if (
        isinstance(geometry, pointcloud.PointCloud)
        and isinstance(geometry.cost_fn, costs.TICost | costs.Euclidean)
        and str(geometry.tree_flatten()[1]["scale_cost"]) not in ("max_norm", "max_bound")
    ):
        origin, geometry = geometry.x.mean(axis=0, keepdims=True), copy.copy(geometry)
        geometry.x, geometry.y = geometry.x - origin, geometry.y - origin
    try:
        return geometry.cost_matrix, geometry.epsilon if epsilon is None else epsilon
    except NotImplementedError:
        name = type(geometry).__name__
        raise InputError(f"A {name} has no cost matrix. Pass a PointCloud of its points.") from None


def _reduced(costs: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Less each row's and column's least, before the cast can round their differences away."""
    by_row = costs.min(axis=1)
    excess = costs - by_row[:, None]
    by_column = excess.min(axis=0)
    return np.minimum(excess - by_column[None], _FAR), (by_row, by_column)


def check_options(
    epsilon: ArrayLike, tolerance: float | None, max_steps: int | None
) -> tuple[float, int]:
    tolerance = _TOLERANCE if tolerance is None else check_number("tolerance", tolerance, 0, 1)
    max_steps = _MAX_STEPS if max_steps is None else max_steps
    check_count("max_steps", max_steps)
    if jnp.shape(epsilon) or (is_concrete(epsilon) and check_number("epsilon", epsilon) == 0):
        raise InputError("epsilon must be one number above 0. For 0, use exact_transport.")
    return tolerance, max_steps


def warn_unless(converged: Array, name: str, max_steps: int) -> None:
    if is_concrete(converged) and not converged:
        warnings.warn(
            f"{name} did not converge in {max_steps:,} steps, so its cost may be far off. Raise "
            "epsilon or max_steps, or use exact_transport.",
            RuntimeWarning,
            stacklevel=3,
        )


@functools.partial(jax.jit, static_argnames=("tolerance", "max_steps"))
@on_any_mesh
def _solve(
    costs: Array, a: Array, b: Array, epsilon: Array, tolerance: float, max_steps: int
) -> Transport:
    valid, costs, a, b = or_trivial(costs, a, b)
    valid &= (epsilon > 0) & jnp.isfinite(epsilon)
    # A constant in a row or column changes no plan, but would use up the exponents' precision.
    row_least = lax.stop_gradient(jnp.where(b[None] > 0, costs, jnp.inf).min(axis=1))
    excess = costs - row_least[:, None]
    column_least = lax.stop_gradient(jnp.where(a[:, None] > 0, excess, jnp.inf).min(axis=0))
    used = (a[:, None] > 0) & (b[None] > 0)
    # Routes without mass may be too far to differentiate in epsilon.
    scale = jnp.where(valid, jnp.where(used, epsilon, lax.stop_gradient(epsilon)), 1)
    scores = (column_least[None] - excess) / scale
    shares, _, _ = _plan(tolerance, max_steps, scores, a / a.sum(), b / b.sum())
    converged = jnp.abs(shares.sum(axis=0) - b / b.sum()).sum() <= tolerance
    plan = a.sum() * shares
    return result(valid, plan, jnp.sum(plan * excess) + jnp.sum(a * row_least), converged)


def potentials(
    tolerance: float, max_steps: int, scores: Array, a: Array, b: Array
) -> tuple[Array, ...]:
    """f and g such that exp(scores + f + g) has the row sums `a` and the column sums `b`."""
    from ott.geometry.geometry import Geometry  # It takes a second to import.

    geometry, log_a, log_b = Geometry(-scores, epsilon=1.0), jnp.log(a), jnp.log(b)

    def balanced(g: Array) -> tuple[Array, Array, Array]:
        """The f that makes the rows right, the next g, and the columns' error."""
        f = geometry.update_potential(jnp.zeros_like(a), g, log_a, axis=1)
        after = geometry.update_potential(f, g, log_b, axis=0)
        # The step that mends a column says how wrong it was, which saves a third pass.
        return f, after, jnp.where(b > 0, b * jnp.abs(jnp.expm1(g - after)), 0).sum()

    def unfinished(state: tuple[Any, ...]) -> Array:
        # The margin leaves room for rounding when the caller checks the plan.
        return (state[0] < max_steps) & (state[-1] > 0.8 * tolerance)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        return state[0] + 1, *balanced(state[2])

    # Unlike the loop of OTT-JAX's Sinkhorn, this starts from the data, and so runs under shard_map.
    first = balanced(geometry.update_potential(log_a, jnp.zeros_like(b), log_b, axis=0))
    return lax.while_loop(unfinished, step, (1, *first))[1:3]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _plan(tolerance: float, max_steps: int, scores: Array, a: Array, b: Array) -> _Plans:
    """The plan, with exact row sums, and how each row and column would spread a unit of mass."""
    f, g = potentials(tolerance, max_steps, scores, a, b)
    by_row = jax.nn.softmax(scores + g[None], axis=1, where=b[None] > 0)
    by_column = jax.nn.softmax(scores + f[:, None], axis=0, where=a[:, None] > 0)
    return a[:, None] * by_row, by_row, by_column


@_plan.defjvp
def _plan_jvp(
    tolerance: float, max_steps: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[_Plans, _Plans]:
    plan, by_row, by_column = outputs = _plan(tolerance, max_steps, *primals)
    (_, a, b), (d_scores, d_a, d_b) = primals, tangents
    # Let the plan follow its inputs, then rescale rows and columns until the marginals are right.
    change = plan * d_scores
    change += jnp.where(a[:, None] > 0, 0, by_row) * d_a[:, None]
    change += jnp.where(b[None] > 0, 0, by_column) * d_b[None]
    row_gap, column_gap = d_a - change.sum(axis=1), d_b - change.sum(axis=0)
    if len(a) >= len(b):
        change += _rescaling(plan, row_gap, column_gap)
    else:
        change += _rescaling(plan.T, column_gap, row_gap).T
    return outputs, (change, jnp.zeros_like(by_row), jnp.zeros_like(by_column))


def _rescaling(plan: Array, row_sums: Array, column_sums: Array) -> Array:
    """plan[i, j] × (u[i] + v[j]) with the given sums, by one linear solve of the columns' size."""
    a, b = (jnp.maximum(plan.sum(axis), 1e-18) for axis in (1, 0))
    by_row, eye, root = plan / a[:, None], jnp.eye(len(b), dtype=plan.dtype), jnp.sqrt(b)
    # Eliminating u leaves a graph Laplacian. Summing its diagonal from the links cancels nothing.
    links = _dot(plan.T, by_row) * (1 - eye)
    outer = jnp.outer(root, root)
    laplacian = (jnp.diag(links.sum(axis=1)) - links) / outer
    # `outer` fixes the free constant in v, and the ridge does so for blocks that barely connect.
    system = laplacian + outer + 8 * jnp.finfo(plan.dtype).eps * eye
    v = jnp.linalg.solve(system, (column_sums - _dot(row_sums, by_row)) / root) / root
    return by_row * row_sums[:, None] + plan * (v[None] - _dot(by_row, v)[:, None])
