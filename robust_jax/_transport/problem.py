"""A transport problem's arguments and result, shared by the solvers."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core.arrays import check_data, is_concrete
from .._core.messages import InputError

# Masses normalised in float32 differ by about this much.
MASS_TOLERANCE = 1e-5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Transport:
    """The solution of a transport problem.

    Attributes:
        plan: Of shape (n, m): the mass sent from each row to each column.
        cost: The sum of plan × cost_matrix.
        converged: Whether the solver finished. If not, `cost` may be far from the answer.
    """

    plan: Array
    cost: Array
    converged: Array


def _real_array(name: str, value: ArrayLike) -> Any:
    array = np.asarray(value) if is_concrete(value) else jnp.asarray(value)
    if array.dtype.kind in "OUSc":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def check_weights(name: str, weights: ArrayLike | None, count: int) -> Any:
    """Returns `count` masses, by default equal and 1 in all. Known values come in float64."""
    if weights is None:
        return np.full(count, 1 / count)
    array = _real_array(name, weights)
    if array.shape != (count,):
        raise InputError(f"{name} must have shape ({count},), one mass a point, not {array.shape}.")
    if not is_concrete(array):
        return array
    array = array.astype(np.float64)
    bad = ~(np.isfinite(array) & (array >= 0))
    if bad.any():
        at = np.argmax(bad)
        raise InputError(f"{name} must be finite and at least 0, but {name}[{at}] is {array[at]}.")
    if not array.any():
        raise InputError(f"{name} is all zero. Give at least one point some mass.")
    return array


def check_problem(
    cost_matrix: ArrayLike, a: ArrayLike | None, b: ArrayLike | None
) -> tuple[Any, Any, Any]:
    """Checks whatever is not traced, and leaves that on the host."""
    costs = _real_array("cost_matrix", cost_matrix)
    if costs.ndim != 2 or costs.size == 0:
        raise InputError(
            f"cost_matrix must be a matrix with at least one row and one column, not of shape "
            f"{costs.shape}. For a stack of problems use jax.vmap."
        )
    if is_concrete(costs) and not np.isfinite(costs).all():
        i, j = np.argwhere(~np.isfinite(costs))[0]
        raise InputError(
            f"cost_matrix must be finite, but is {costs[i, j]} at [{i}, {j}]. Repair any NaN, and "
            "forbid a route with a large finite cost, not infinity."
        )
    masses = check_weights("a", a, costs.shape[0]), check_weights("b", b, costs.shape[1])
    # Masses in half precision sum to 1 only roughly.
    coarse = [float(jnp.finfo(jnp.result_type(m)).eps) for m in (a, b) if _is_half(m)]
    if coarse:
        supply, demand = (m.astype(jnp.promote_types(m.dtype, jnp.float32)) for m in masses)
        close = abs(supply.sum() - demand.sum()) <= 2 * max(coarse) * supply.sum()
        ratio = 1 + close * (demand.sum() / supply.sum() - 1)
        masses = (supply * ratio, demand) if _is_half(a) else (supply, demand / ratio)
    if is_concrete(masses) and not _balanced(*masses):
        raise InputError(
            f"a and b must have equal mass, but sum to {masses[0].sum():.7g} and "
            f"{masses[1].sum():.7g}. Divide each by its sum."
        )
    return costs, *masses


def _is_half(masses: Any) -> bool:
    return getattr(masses, "dtype", None) in (jnp.bfloat16, jnp.float16)


def within_range(cost: float, dtype: np.dtype) -> Array:
    if abs(cost) > float(jnp.finfo(dtype).max):
        raise InputError(
            f"The cost is {cost:.3g}, which {dtype} cannot hold. Scale the costs down, or set "
            "JAX_ENABLE_X64=1."
        )
    return jnp.asarray(cost, dtype)


def _balanced(a: Any, b: Any) -> Any:
    return abs(a.sum() - b.sum()) <= MASS_TOLERANCE * a.sum()


def float_type(costs: Any) -> np.dtype:
    """The type of the result: float32, or float64 where JAX has it and the costs are not less."""
    if not jnp.issubdtype(costs.dtype, jnp.floating):
        return jnp.result_type(float)
    return jax.dtypes.canonicalize_dtype(jnp.promote_types(costs.dtype, jnp.float32))


def or_trivial(costs: Array, a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """Whether `check_problem` would have passed, and a harmless problem in place of a bad one."""
    valid = jnp.isfinite(costs).all() & (a >= 0).all() & (b >= 0).all()
    valid &= (a.sum() > 0) & jnp.isfinite(a.sum()) & _balanced(a, b)
    a, b = (jnp.where(valid, masses, 1 / len(masses)) for masses in (a, b))
    return valid, jnp.where(valid, costs, 0), a, b


def result(valid: Array, plan: Array, cost: Array, converged: ArrayLike) -> Transport:
    # A product, unlike a selection, makes the gradient NaN too.
    poison = jnp.where(valid, 1, jnp.nan).astype(plan.dtype)
    return Transport(plan * poison, cost * poison, valid & converged)


def check_classes(
    positives: ArrayLike, negatives: ArrayLike, a: ArrayLike | None, b: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns host arrays, with each class's masses scaled to sum to 1."""
    x, z = check_data("positives", positives), check_data("negatives", negatives)
    if x.shape[1:] != z.shape[1:]:
        raise InputError(
            f"positives have shape {x.shape} and negatives {z.shape}. They must match after axis 0."
        )
    if not is_concrete(a, b):
        raise InputError("a or b is traced, but this needs their values. Call it outside jit.")
    p, q = check_weights("a", a, len(x)), check_weights("b", b, len(z))
    return x, z, p / p.sum(), q / q.sum()


def check_power(power: float) -> None:
    if isinstance(power, bool) or np.ndim(power) or power not in (1, 2):
        raise InputError(f"power must be 1 (for W1) or 2 (for W2 squared), not {power!r}.")
