"""The threat model: where an attacker may move each input."""

import dataclasses
import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .arrays import check_data, is_concrete
from .checks import check_choice
from .meshes import on_any_mesh
from .messages import Doubt, InputError
from .pixels import Pixels
from .projections import shrink_l1, shrink_l2

NORMS = ("linf", "l2", "l1")

# Resizing or blending an image can overshoot its bounds by a few roundings.
_BOUNDS_SLACK = 1e-6
_COARSE = 0.02  # Of the radius.


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Ball:
    """A closed norm ball around each input, intersected with a box.

    A pytree whose radius and bounds are traced, so new values do not recompile.

    Attributes:
        norm: "linf", "l2" or "l1".
        radius: In the inputs' units. It broadcasts against the inputs, so it may differ by
            example and, for "linf", by feature.
        bounds: (low, high), as scalars or arrays, or None for no box.
        fixed: Booleans that broadcast against one example: the features that cannot change.

    Examples:
        >>> ball = rj.Ball("linf", 0.25, bounds=(0, 1))
        >>> print(ball.project(jnp.array([2.0, 2.0]), jnp.array([0.5, 1.0])))
        [0.75 1.  ]
    """

    norm: str
    radius: Any
    bounds: tuple[Any, Any] | None = dataclasses.field(kw_only=True)
    fixed: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("norm", self.norm, NORMS)
        object.__setattr__(self, "radius", as_lengths("radius", self.radius))
        if self.fixed is not None:
            object.__setattr__(self, "fixed", _as_floats("fixed", self.fixed))
        if self.bounds is None:
            return
        try:
            low, high = (_as_floats("bounds", bound) for bound in self.bounds)
        except (TypeError, ValueError):
            raise InputError(f"bounds must be (low, high) or None, not {self.bounds!r}.") from None
        if is_concrete(low, high) and not np.all(low <= high):
            raise InputError(f"bounds must have low <= high, not {self.bounds!r}.")
        object.__setattr__(self, "bounds", (low, high))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ball):
            return NotImplemented
        ours, theirs = (
            (ball.norm, ball.radius, ball.fixed, *(ball.bounds or ())) for ball in (self, other)
        )
        return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))

    def tree_flatten(self) -> tuple[tuple[Any, ...], str]:
        return (self.radius, self.bounds, self.fixed), self.norm

    @classmethod
    def tree_unflatten(cls, norm: str, children: tuple[Any, ...]) -> Self:
        # JAX unflattens with placeholder leaves, which the constructor would reject.
        ball = object.__new__(cls)
        ball.__dict__.update(zip(("radius", "bounds", "fixed"), children, strict=False), norm=norm)
        return ball

    def project(self, x_adv: ArrayLike, x: ArrayLike) -> Array:
        """The point of ball ∩ box nearest to `x_adv` in Euclidean distance, for each example.

        Args:
            x_adv: Points to project, shaped like `x`.
            x: The centres, of shape (n, ...), inside the bounds.
        """
        x = check_inputs(x, self)
        x_adv = jnp.asarray(x_adv, x.dtype)
        if x_adv.shape != x.shape:
            raise InputError(f"x_adv has shape {x_adv.shape} but x has {x.shape}; they must match.")
        return _checked_project(self, x_adv, x)


def _as_floats(name: str, value: Any) -> Any:
    """One representation for 1, 1.0 and their arrays, so that all share a compiled program."""
    if not is_concrete(value):
        return jnp.asarray(value, float)
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or an array, not {value!r}.") from None
    return float(array) if array.ndim == 0 else array


def as_lengths(name: str, value: Any) -> Any:
    lengths = _as_floats(name, value)
    if is_concrete(lengths) and not np.all(np.isfinite(lengths) & (lengths >= 0)):
        raise InputError(f"{name} must be finite and at least 0, not {value!r}.")
    return lengths


def scaled(ball: Ball, factor: ArrayLike) -> Ball:
    return Ball.tree_unflatten(ball.norm, (ball.radius * factor, ball.bounds, ball.fixed))


def spread(value: ArrayLike, x: Array) -> Array:
    """A radius, bound or step size with the shape and type of `x`."""
    return jnp.broadcast_to(jnp.asarray(value, x.dtype), x.shape)


def box(ball: Ball, x: Array) -> tuple[Array, Array]:
    """The bounds with the shape and type of `x`, infinite if the ball has none."""
    low, high = (spread(bound, x) for bound in ball.bounds or (-jnp.inf, jnp.inf))
    if ball.fixed is None:
        return low, high
    fixed = spread(ball.fixed, x) != 0
    return jnp.where(fixed, x, low), jnp.where(fixed, x, high)


def movable(ball: Ball, x: Array) -> Array | None:
    """Which features can change at all, or None if the ball treats them alike."""
    if not any(np.size(leaf) > 1 for leaf in jax.tree.leaves(ball)):
        return None
    low, high = box(ball, x)
    return (spread(ball.radius, x) > 0) & (low < high)


def rows(x: Array) -> Array:
    return x.reshape(x.shape[0], -1)


def per_example(values: Array, x: Array) -> Array:
    """Gives one value per example, or one in all, as many axes as `x` has."""
    return values.reshape((-1,) + (1,) * (x.ndim - 1))


def check_broadcasts(name: str, value: Any, shape: tuple[int, ...], by_feature: bool) -> None:
    own = np.shape(value)
    padded = (1,) * (len(shape) - len(own)) + own
    each = f"For one value per example use shape {(shape[0],) + (1,) * (len(shape) - 1)}."
    if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        raise InputError(f"{name} of shape {own} does not broadcast against x of {shape}. {each}")
    if not by_feature and any(size != 1 for size in padded[1:]):
        raise InputError(f"{name} may differ by feature only for the 'linf' norm. {each}")


def _in_bounds(ball: Ball, x: Any) -> Any:
    """Elementwise, on the host for host arrays."""
    if ball.bounds is None:
        return x == x
    xp = np if isinstance(x, np.ndarray) else jnp
    low, high = (xp.broadcast_to(xp.asarray(bound, x.dtype), x.shape) for bound in ball.bounds)
    return (x >= low - _BOUNDS_SLACK * abs(low)) & (x <= high + _BOUNDS_SLACK * abs(high))


def _check_against(name: str, x: ArrayLike, ball: Ball) -> Any:
    """Checks all that can be known of `x` now, and returns it as an array, left where it is."""
    if not isinstance(ball, Ball):
        raise InputError(f"ball must be a Ball such as Ball('linf', 0.1, bounds=(0, 1)): {ball!r}.")
    given = x if isinstance(x, Array) else np.asarray(x)
    if callable(x):
        raise InputError(
            f"{name} must be an array, not a function. Check the order of the arguments."
        )
    if not jnp.issubdtype(given.dtype, jnp.floating):
        raise InputError(
            f"{name} must be floating point, not {given.dtype}. Convert it to the units of the "
            f"radius and bounds, such as {name} / 255 for 8-bit images or {name}.astype(float)."
        )
    if given.ndim == 0 or given.size == 0:
        raise InputError(
            f"{name} must be a batch with examples along axis 0, not shape {given.shape}."
        )
    check_broadcasts("radius", ball.radius, given.shape, by_feature=ball.norm == "linf")
    for bound in ball.bounds or ():
        check_broadcasts("bounds", bound, given.shape, by_feature=True)
    check_broadcasts("fixed", ball.fixed, given.shape, by_feature=True)
    if is_concrete(given, ball.bounds):
        host = check_data(name, given)
        if not _in_bounds(ball, host).all():
            raise InputError(
                f"{name} runs from {float(host.min()):g} to {float(host.max()):g}, outside the "
                f"bounds {ball.bounds}. Rescale it, or give the Ball bounds that hold it (or None)."
            )
    return given


def _at_least_float32(x: ArrayLike) -> Array:
    array = jnp.asarray(x)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def check_inputs(x: ArrayLike, ball: Ball) -> Array:
    """Returns `x` in at least float32, having checked all that can be known of it now."""
    given = _check_against("x", x, ball)
    known = isinstance(given, np.ndarray) and is_concrete(ball)
    if known and (fault := rounding_fault(given, ball, True)[0]):
        warnings.warn(fault, Doubt, stacklevel=3)
    return _at_least_float32(given)


def rounding_fault(x: np.ndarray, ball: Ball, returned: bool = False) -> tuple[str | None, bool]:
    """What to say if the steps of the floats are large beside the radius, and whether it is grave.

    It is not where the radius is itself nothing beside the feature's spread. If the points are
    `returned`, a feature that must not move counts too, if the cast changes it.
    """
    given = x[:: 1 if np.ndim(ball.radius) == x.ndim else min(-(-x.size // 2**22), len(x))]
    with np.errstate(over="ignore", invalid="ignore"):
        cast, radius = in_jax_floats(given), np.broadcast_to(ball.radius, given.shape)
        free = (radius > 0) & np.equal(0 if ball.fixed is None else ball.fixed, 0)
        coarse = free & ~(np.spacing(np.abs(cast)) <= _COARSE * radius) | np.isinf(cast)
        if returned:
            coarse |= ~free & (np.abs(cast - given) >= 0.5)
        if not coarse.any():
            return None, False
        grave = coarse & (np.ptp(given, axis=0, keepdims=True) < 1e4 * radius) | np.isinf(cast)
    at = np.unravel_index((grave if grave.any() else coarse).argmax(), coarse.shape)
    return (
        f"{cast.dtype} is too coarse for the value {given[at]:.17g} of feature "
        f"{', '.join(map(str, at[1:])) or 0} and the radius {radius[at]:g}: its steps there are "
        f"{np.spacing(np.abs(cast[at])):.3g}. Subtract a constant from that feature, use a larger "
        "radius, or in Python turn on jax_enable_x64 and pass float64."
    ), bool(grave.any())


def check_points(name: str, x: ArrayLike, ball: Ball, least: int = 1) -> np.ndarray:
    """Returns a data set whose examples share one ball, on the host and in its own precision."""
    points = _check_against(name, check_data(name, x, least), ball)
    if any(np.ndim(leaf) == points.ndim and len(leaf) > 1 for leaf in jax.tree.leaves(ball)):
        raise InputError(
            "This function needs one ball for all examples. Give a radius and bounds without a "
            "batch axis; only Ball.project, pgd and attacked_mi take them per example."
        )
    return points


def check_dataset(x: ArrayLike, ball: Ball, least: int, lazily: bool = False) -> np.ndarray:
    """`check_inputs` for procedures, which leave `x` on the host and send it in batches.

    With `lazily`, images that are kept as bytes stay so.
    """
    given: Any = x
    if lazily and isinstance(given, Pixels):
        check_dataset(given.extremes, ball, 2)
        return given  # type: ignore[return-value]
    points = check_points("x", x, ball, least)
    fault, grave = rounding_fault(points, ball)
    if grave:
        raise InputError(fault)
    if fault:
        warnings.warn(fault, Doubt, stacklevel=2)
    return in_jax_floats(points)


def in_jax_floats(x: np.ndarray) -> np.ndarray:
    """In the type that JAX will compute in, and not copied if it has that already."""
    if isinstance(x, Pixels):
        return x
    wide = jnp.promote_types(x.dtype, jnp.float32)
    return x.astype(jax.dtypes.canonicalize_dtype(wide), copy=False)


def flat_radius(ball: Ball, x: np.ndarray) -> np.ndarray:
    """The radius for each feature of a flattened example of `x`, in float64."""
    return np.broadcast_to(np.asarray(ball.radius, np.float64), (1, *x.shape[1:])).reshape(-1)


def flat_fixed(ball: Ball, x: np.ndarray) -> np.ndarray:
    """For each feature of a flattened example of `x`, whether the ball fixes it."""
    fixed = 0 if ball.fixed is None else ball.fixed
    return np.broadcast_to(fixed, (1, *x.shape[1:])).reshape(-1) != 0


def mark_invalid(ball: Ball, x_adv: Array, x: Array) -> Array:
    """NaN for examples on which `check_inputs` would have raised, had they not been traced."""
    valid = _in_bounds(ball, x) & (spread(ball.radius, x) >= 0)
    return jnp.where(per_example(rows(valid).all(axis=1), x), x_adv, jnp.nan)


def project_offset(ball: Ball, offset: Array, x: Array) -> Array:
    """The allowed offset from `x` that is nearest to `offset`."""
    radius = spread(ball.radius, x)
    low, high = box(ball, x)
    room = jnp.maximum(jnp.where(offset > 0, high - x, x - low), 0)
    size = jnp.minimum(jnp.abs(offset), 1e37)  # Keeps 1 / size above the subnormals.
    if ball.norm == "linf":
        size = jnp.minimum(size, jnp.minimum(room, radius))
    else:
        shrink = shrink_l2 if ball.norm == "l2" else shrink_l1
        size = shrink(rows(size), rows(room), rows(radius)[:, :1]).reshape(x.shape)
    return jnp.sign(offset) * size


def move(ball: Ball, offset: Array, x: Array) -> Array:
    """`x + offset`, rounded towards `x` so that rounding cannot leave the ball or the box."""
    moved = x + offset
    fixed, centre = lax.stop_gradient((moved, x))
    overshot = jnp.abs(fixed - centre) > jnp.abs(offset)
    moved += jnp.where(overshot, jnp.nextafter(fixed, centre) - fixed, 0)
    return _boxed(ball, moved)


def _boxed(ball: Ball, x: Array) -> Array:
    return x if ball.bounds is None else jnp.clip(x, *(spread(b, x) for b in ball.bounds))


@jax.jit
@on_any_mesh
def _checked_project(ball: Ball, x_adv: Array, x: Array) -> Array:
    offset = project_offset(ball, x_adv - x, x)
    # x + (x_adv - x) need not round back to x_adv.
    nearest = jnp.where(offset == x_adv - x, _boxed(ball, x_adv), move(ball, offset, x))
    return mark_invalid(ball, nearest, x)
