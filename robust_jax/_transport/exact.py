"""Exact optimal transport as a JAX function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._backend.foreign import on_the_host
from .._core.arrays import is_concrete
from .._core.meshes import on_any_mesh, whole
from . import simplex
from .problem import Transport, check_problem, float_type, or_trivial, result, within_range


def exact_transport(
    cost_matrix: ArrayLike, a: ArrayLike | None = None, b: ArrayLike | None = None
) -> Transport:
    """The cheapest plan whose rows sum to `a` and whose columns sum to `b`.

    The linear program is solved on the host in float64, also under `jit`, `vmap` and `pmap`. The
    gradient of `cost` in `cost_matrix` is the plan, and in `a` and `b` it is the dual prices,
    which hold for changes that keep the masses equal. No gradient flows through `plan`.
    Traced costs are float32 unless JAX has 64 bits on, so there they must stay under 3e38.

    Args:
        cost_matrix: Finite, of shape (n, m), with at most 10⁸ entries.
        a: The rows' masses, of shape (n,). By default 1 / n each.
        b: The columns' masses, of shape (m,) and of the same sum. By default 1 / m each.

    Returns:
        A `Transport`. Traced values that would have raised give NaN and `converged=False`.

    Examples:
        >>> print(rj.exact_transport(jnp.array([[2, 1], [1, 1]])).cost)
        1.0
    """
    shape = np.shape(cost_matrix) if hasattr(cost_matrix, "shape") else ()
    if len(shape) == 2:
        simplex.check_size(shape[0], shape[1], "Use sinkhorn, or a random subset of the points.")
    costs, supply, demand = check_problem(cost_matrix, a, b)
    dtype = float_type(costs)
    if is_concrete(costs, supply, demand):
        # The host has the costs before JAX rounds them to float32.
        plan = simplex.solve(costs, supply, demand)
        dense = jnp.asarray(_dense(plan, dtype))
        return Transport(dense, within_range(plan.total(costs), dtype), jnp.asarray(True))
    return _traced(*(whole(jnp.asarray(each, dtype)) for each in (costs, supply, demand)))


def _dense(plan: simplex.Plan, dtype: np.dtype) -> np.ndarray:
    dense = np.zeros((len(plan.row_prices), len(plan.column_prices)), dtype)
    dense[plan.rows, plan.columns] = plan.mass
    return dense


def _on_host(costs: Array, a: Array, b: Array) -> tuple[np.ndarray, ...]:
    plan = simplex.solve(np.asarray(costs), np.asarray(a, np.float64), np.asarray(b, np.float64))
    prices = (each.astype(costs.dtype) for each in (plan.row_prices, plan.column_prices))
    return _dense(plan, costs.dtype), *prices


@jax.jit
@on_any_mesh
def _traced(costs: Array, a: Array, b: Array) -> Transport:
    valid, costs, a, b = or_trivial(costs, a, b)
    fixed = lax.stop_gradient((costs, a, b))
    shapes = tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in fixed)
    plan, u, v = on_the_host(_on_host, shapes, *fixed)
    # The last two terms are zero, with the dual prices as their gradient.
    cost = jnp.sum(plan * costs) + jnp.sum(u * (a - fixed[1])) + jnp.sum(v * (b - fixed[2]))
    return result(valid, plan, cost, True)
