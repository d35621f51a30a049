"""Distances between all pairs of two point sets, in float64 and one tile at a time."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backend.compiling import known
from .._backend.cpu import on_a_cpu
from .._backend.devices import true_float64

# Takes two tiles of points, with features along axis 0, and gives a value for each pair.
Kernel = Callable[[Array, Array], Array]

# A tile's running sums stay in a CPU's cache, and one shape compiles once for all set sizes.
_CPU_TILE = (128, 256)
# A GPU's has millions of pairs to work on at once, and a pass over their sums adds many features.
# Both add the features in the same order.
_GPU_TILE = (1024, 4096)
_CPU_FEATURES, _GPU_FEATURES = 16, 64


def flat(x: np.ndarray) -> np.ndarray:
    return np.asarray(x, np.float64).reshape(len(x), -1)


def tiles(
    kernel: Kernel, x: np.ndarray, z: np.ndarray, *, upper: bool = False
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yields rows, columns and their values. `upper` skips tiles wholly under the diagonal."""
    with true_float64():
        height, width = _CPU_TILE if on_a_cpu() else _GPU_TILE
        blocks = {j: _padded(z[j : j + width], width) for j in range(0, len(z), width)}
    for i in range(0, len(x), height):
        # The caller runs between yields, and must not find 64-bit mode on.
        with true_float64():
            block = _padded(x[i : i + height], height)
            strip = {j: kernel(block, blocks[j]) for j in blocks if not upper or j + width > i}
        for j, values in strip.items():
            tile = np.asarray(values)[: len(x) - i, : len(z) - j]
            yield slice(i, i + height), slice(j, j + width), tile


def matrix(kernel: Kernel, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    values = np.empty((len(x), len(z)))
    for rows, columns, tile in tiles(kernel, x, z):
        values[rows, columns] = tile
    return values


def distance_matrix(norm: str, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    return matrix(functools.partial(distances, norm), x, z)


def _padded(points: np.ndarray, count: int) -> Array:
    return jax.device_put(np.pad(flat(points).T, ((0, 0), (0, count - len(points))), mode="edge"))


def _fold(update: Callable[..., Array], x: Array, z: Array, *by_feature: Array) -> Array:
    """Runs `update(state, |x_f - z_f|, ...)` over the features f, so no array has three axes."""

    def step(state: Array, feature: tuple[Array, ...]) -> tuple[Array, None]:
        x_f, z_f, *rest = feature
        return update(state, jnp.abs(x_f[:, None] - z_f[None]), *rest), None

    state = jnp.zeros((x.shape[1], z.shape[1]), x.dtype)
    features = _CPU_FEATURES if on_a_cpu() else _GPU_FEATURES
    return lax.scan(step, state, (x, z, *by_feature), unroll=features)[0]


def _kernel(function: Callable[..., Array], *static: str) -> Callable[..., Array]:
    """`jax.jit` with a CPU's widest vectors, which nearly halve the time."""

    @functools.cache
    def compiled() -> Callable[..., Array]:
        options = known(xla_cpu_prefer_vector_width=512)
        return jax.jit(function, static_argnames=static, compiler_options=options)

    return functools.wraps(function)(lambda *args: compiled()(*args))


def _positive(values: Array) -> Array:
    # One instruction, where `jnp.maximum` also looks for NaN.
    return jnp.where(values > 0, values, 0)


def _distances(norm: str, x: Array, z: Array) -> Array:
    if norm == "linf":
        return _fold(jnp.maximum, x, z)
    if norm == "l1":
        return _fold(jnp.add, x, z)
    return jnp.sqrt(_fold(lambda total, gap: total + gap**2, x, z))


distances = _kernel(_distances, "norm")


@_kernel
def overshoots(reach: Array, x: Array, z: Array) -> Array:
    """The most by which any feature's gap passes that feature's reach, or 0."""
    return _fold(lambda top, gap, limit: jnp.maximum(top, gap - limit), x, z, reach)


def _residuals(norm: str, reach: Array, x: Array, z: Array) -> Array:
    """The Euclidean distance from x - z to the ball of radius `reach`, given for each feature."""
    if norm == "l2":
        return _positive(_distances("l2", x, z) - reach[0])
    if norm == "l1":
        return _l1_residuals(reach[0], x, z)
    squares = _fold(lambda total, gap, limit: total + _positive(gap - limit) ** 2, x, z, reach)
    return jnp.sqrt(squares)


residuals = _kernel(_residuals, "norm")


def _l1_residuals(reach: Array, x: Array, z: Array) -> Array:
    """Projection cuts each gap down to a level t, where sum(max(gap - t, 0)) = reach."""
    whole = _distances("l1", x, z)
    unit = 2 * whole + (whole == 0)

    # That sum is convex and piecewise linear in t, so Newton's steps rise to the exact level.
    def newton(state: tuple[Array, Array]) -> tuple[Array, Array]:
        level, _ = state
        # Each term also adds `unit`, which is above their sum, so one pass counts them too.
        extra = unit - level
        both = _fold(lambda total, gap: total + jnp.where(gap > level, gap + extra, 0), x, z)
        count = jnp.floor(both / unit + 0.25)
        step = jnp.maximum(both - count * unit - reach, 0) / jnp.maximum(count, 1)
        return level + step, (step > 1e-6 * level).any()

    start = _positive(whole - reach) / len(x)
    level, _ = lax.while_loop(lambda state: state[1], newton, (start, jnp.array(True)))

    # The dual objective is flat at the exact level, so it squares whatever error is left.
    def huber(total: Array, gap: Array) -> Array:
        kept = jnp.where(gap < level, gap, level)
        return total + kept * (2 * gap - kept)

    return jnp.sqrt(jnp.maximum(_fold(huber, x, z) - 2 * level * reach, 0))
