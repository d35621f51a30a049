"""The Sinkhorn divergence between two clouds of points (Feydy et al. 2019)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._core.arrays import check_data, is_concrete
from .._core.meshes import on_any_mesh
from .._core.messages import InputError
from .._core.threat import rows
from .problem import check_weights, float_type, or_trivial
from .sinkhorn import check_options, potentials, warn_unless


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SinkhornDivergence:
    """The result of `sinkhorn_divergence`.

    Attributes:
        cost: The divergence, in the units of a squared distance.
        converged: Whether all three transport problems did. If not, `cost` may be far off.
    """

    cost: Array
    converged: Array


def sinkhorn_divergence(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    epsilon: ArrayLike,
    tolerance: float | None = None,
    max_steps: int | None = None,
) -> SinkhornDivergence:
    """OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2: a loss that is 0 between a cloud and itself.

    OT is the least <plan, squared distances> + epsilon × KL(plan, a ⊗ b). The divergence is
    otherwise positive, up to the tolerance, and tends to W2² as epsilon falls. It is not an upper
    bound on that, so it must not go into a loss floor. It has first derivatives in the points,
    the masses and `epsilon`. Failure shows as in `sinkhorn`.

    Args:
        x: Points of shape (n, ...).
        y: Points of shape (m, ...).
        a: The relative masses of `x`. By default equal.
        b: The relative masses of `y`. By default equal.
        epsilon: Above 0, in the units of a squared distance.
        tolerance: As in `sinkhorn`.
        max_steps: As in `sinkhorn`.

    Examples:
        >>> x = jnp.array([[0.0, 0.0], [1.0, 0.0]])
        >>> for y in (x, x + 2):
        ...     print(f"{rj.sinkhorn_divergence(x, y, epsilon=0.5).cost:z.3f}")
        0.000
        8.000
    """
    tolerance, max_steps = check_options(epsilon, tolerance, max_steps)
    first, second = (
        check_data(name, points) if is_concrete(points) else jnp.asarray(points)
        for name, points in (("x", x), ("y", y))
    )
    if first.shape[1:] != second.shape[1:] or not (first.ndim and first.size and second.size):
        raise InputError(
            f"x and y must hold points of one shape along axis 0, not {first.shape} and "
            f"{second.shape}."
        )
    masses = check_weights("a", a, len(first)), check_weights("b", b, len(second))
    dtype = jnp.promote_types(float_type(first), float_type(second))
    # Done before the cast, so that clouds far from the origin keep their shape.
    origin = first.mean(0, float if isinstance(first, np.ndarray) else dtype, keepdims=True)
    arrays = (jnp.asarray(v, dtype) for v in (first - origin, second - origin, *masses, epsilon))
    found = _divergence(*arrays, tolerance=tolerance, max_steps=max_steps)
    warn_unless(found.converged, "sinkhorn_divergence", max_steps)
    return found


@functools.partial(jax.jit, static_argnames=("tolerance", "max_steps"))
@on_any_mesh
def _divergence(
    x: Array, y: Array, a: Array, b: Array, epsilon: Array, tolerance: float, max_steps: int
) -> SinkhornDivergence:
    def entropic(x: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
        # Moving a cloud changes no plan, so the means' distance is counted apart, and exactly.
        x, y = x - _mean(x, a), y - _mean(y, b)
        dots = jnp.matmul(x, y.T, precision=lax.Precision.HIGHEST)
        costs = jnp.sum(x**2, axis=1)[:, None] + jnp.sum(y**2, axis=1)[None] - 2 * dots
        valid, costs, a, b = or_trivial(costs, a, b)
        valid &= (epsilon > 0) & jnp.isfinite(epsilon)
        scores = -costs / jnp.where(valid, epsilon, 1)
        fixed, p, q = lax.stop_gradient((scores, a, b))
        f, _ = potentials(tolerance, max_steps, fixed, p, q)
        # The dual is at its maximum in the prices, so holding them fixed gives its derivative.
        column_prices = -jax.nn.logsumexp(fixed + f[:, None], axis=0)
        shifted = scores + column_prices[None]
        top = lax.stop_gradient(jnp.where(q[None] > 0, shifted, -jnp.inf).max(axis=1))
        kernel = jnp.exp(jnp.minimum(shifted - top[:, None], 60))
        sums = jnp.sum(kernel * b[None], axis=1)
        columns = jnp.sum((a / sums)[:, None] * kernel, axis=0) * b
        value = epsilon * (jnp.sum(b * column_prices) - jnp.sum(a * (top + jnp.log(sums))))
        converged = valid & (jnp.abs(columns - b).sum() <= tolerance)
        return value * jnp.where(valid, 1, jnp.nan), converged

    x, y, a, b = rows(x), rows(y), a / a.sum(), b / b.sum()
    problems = entropic(x, y, a, b), entropic(x, x, a, a), entropic(y, y, b, b)
    (between, of_x, of_y), converged = zip(*problems, strict=True)
    shift = jnp.sum((_mean(x, a) - _mean(y, b)) ** 2)
    return SinkhornDivergence(shift + (between - (of_x + of_y) / 2), jnp.stack(converged).all())


def _mean(points: Array, masses: Array) -> Array:
    return jnp.sum(points * masses[:, None], axis=0, keepdims=True)
