"""Any convolution, in the form that XLA's CPU backend runs fastest."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import winograd

Sizes = tuple[int, ...]

_MOST_TAPS = 81  # A sum over more would take long to compile.
_THIN, _FEW = 4, 4  # Output channels, and output places.


@dataclasses.dataclass(frozen=True)
class Window:
    """How a kernel moves over an input, with an entry for each spatial axis."""

    strides: Sizes
    padding: tuple[tuple[int, int], ...]
    inflation: Sizes  # Of the input, as in a strided layer's gradient.
    dilation: Sizes  # Of the kernel.

    def outputs(self, x: Array, kernel: Array) -> Sizes:
        axes = zip(x.shape[1:-1], kernel.shape[:-2], *vars(self).values(), strict=True)
        return tuple(
            ((size - 1) * inflation + sum(padding) - (taps - 1) * dilation) // stride + 1
            for size, taps, stride, padding, inflation, dilation in axes
        )

    def padded(self, x: Array) -> Array:
        edges = ((*pad, gap - 1) for pad, gap in zip(self.padding, self.inflation, strict=True))
        return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


def convolve(x: Array, kernel: Array, *, exact: bool, **params: Any) -> Array:
    """Takes the parameters of JAX's primitive."""
    of_x, of_kernel, of_result = params["dimension_numbers"]
    dtype = params["preferred_element_type"] or x.dtype
    names = "window_strides", "padding", "lhs_dilation", "rhs_dilation"
    window, groups = Window(*(tuple(params[name]) for name in names)), params["feature_group_count"]
    x = x.transpose(of_x[0], *of_x[2:], of_x[1])
    kernel = kernel.transpose(*of_kernel[2:], of_kernel[1], of_kernel[0])
    if params["batch_group_count"] > 1:  # A grouped layer's weight gradient.
        groups = params["batch_group_count"]
        x = jnp.moveaxis(x.reshape(groups, -1, *x.shape[1:]), 0, -2)
        x = x.reshape(*x.shape[:-2], -1)
    if not (x.size and kernel.size) or min(window.outputs(x, kernel), default=0) < 1:
        y = _native(x, kernel, window, groups)
    else:
        # A CPU's kernels for half precision convert to float32 too, and more slowly.
        floating = jnp.issubdtype(dtype, jnp.floating)
        wide = jnp.promote_types(dtype, jnp.float32) if floating else dtype
        exact = exact or params["precision"] is not None
        y = _best(x.astype(wide), kernel.astype(wide), window, groups, exact)
    return y.astype(dtype).transpose(np.argsort([of_result[0], *of_result[2:], of_result[1]]))


def _best(x: Array, kernel: Array, window: Window, groups: int, exact: bool) -> Array:
    """Here and below the channels are last, and a kernel is (*taps, inputs, outputs)."""
    taps, outputs = math.prod(kernel.shape[:-2]), math.prod(window.outputs(x, kernel))
    steady = {*window.strides, *window.dilation} == {1}
    axes = zip(window.padding, window.inflation, strict=True)
    tiled = all(low == gap - 1 for (low, _), gap in axes)
    if steady and tiled and groups == 1 and taps > 1 and window.inflation == kernel.shape[:-2]:
        return _by_patch(x, kernel, window)
    if steady and max(window.inflation) > 1 and math.prod(window.inflation) <= 16:
        return _by_phase(x, kernel, window, groups, exact)
    if groups > 1 and kernel.shape[-2] == 1 and taps <= _MOST_TAPS:
        return _depthwise(x, kernel, window)
    if groups > 1 and outputs <= _MOST_TAPS < taps:
        return _by_output(x, kernel, window, groups)
    if groups == 1 and taps == 1:
        (shifted,) = _shifts(window.padded(x), window, window.outputs(x, kernel), kernel.shape[:-2])
        return _product(shifted, kernel.reshape(kernel.shape[-2:]))
    dense = groups == 1 and {*window.inflation, *window.dilation} == {1}
    if dense and outputs <= _FEW:
        return _by_place(x, kernel, window)
    plain = steady and dense
    if plain and kernel.shape[-1] <= _THIN < kernel.shape[-2] and taps <= _MOST_TAPS:
        return _thin(x, kernel, window)
    if plain and not exact and winograd.pays(x, kernel):
        return winograd.convolve(x, kernel, window.padding)
    return _native(x, kernel, window, groups)


def _native(x: Array, kernel: Array, window: Window, groups: int) -> Array:
    if kernel.size and math.prod(kernel.shape[:-2]) >= math.prod(x.shape[1:-1]) > 0:
        # XLA would swap the operands, into a slow layout.
        ones = (1,) * len(window.strides)
        x = window.padded(x)
        window = Window(window.strides, ((0, 0),) * len(ones), ones, window.dilation)
    last, spatial = x.ndim - 1, range(1, x.ndim - 1)
    layout = (0, last, *spatial)
    numbers = lax.ConvDimensionNumbers(layout, (last, last - 1, *range(last - 1)), layout)
    # Without the barriers XLA folds the transposes back into the convolution.
    x, kernel = lax.optimization_barrier((x, kernel))
    sizes = window.strides, window.padding, window.inflation, window.dilation
    return lax.optimization_barrier(lax.conv_general_dilated(x, kernel, *sizes, numbers, groups))


def _product(x: Array, matrix: Array) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _shifts(padded: Array, window: Window, outputs: Sizes, taps: Sizes) -> Iterator[Array]:
    """What each tap of the kernel meets, at every output."""
    for tap in np.ndindex(taps):
        starts = np.multiply(tap, window.dilation)
        stops = starts + np.multiply(np.subtract(outputs, 1), window.strides) + 1
        limits = len(padded), *stops, padded.shape[-1]
        yield lax.slice(padded, (0, *starts, 0), limits, (1, *window.strides, 1))


def _depthwise(x: Array, kernel: Array, window: Window) -> Array:
    """XLA would run one convolution for each channel."""
    padded = window.padded(jnp.repeat(x, kernel.shape[-1] // x.shape[-1], axis=-1))
    padded = lax.optimization_barrier(padded)
    shifts = _shifts(padded, window, window.outputs(x, kernel), kernel.shape[:-2])
    weights = kernel.reshape(-1, *[1] * (x.ndim - 1), kernel.shape[-1])
    return functools.reduce(jnp.add, (shifted * weights[i] for i, shifted in enumerate(shifts)))


def _by_output(x: Array, kernel: Array, window: Window, groups: int) -> Array:
    """A weight gradient has few outputs and a large kernel, so the two change roles."""
    outputs, size = window.outputs(x, kernel), kernel.shape[-2]
    swapped = dataclasses.replace(window, strides=window.dilation, dilation=window.strides)
    weights = kernel.reshape(-1, size, groups, kernel.shape[-1] // groups)
    parts = [
        jnp.einsum("ntgc,tcgk->ngk", shifted.reshape(len(x), -1, groups, size), weights)
        for shifted in _shifts(window.padded(x), swapped, kernel.shape[:-2], outputs)
    ]
    return jnp.stack(parts, axis=1).reshape(len(x), *outputs, -1)


def _thin(x: Array, kernel: Array, window: Window) -> Array:
    """As in the gradient at an image: multiplies first, and then shifts only the few results."""
    taps, features = kernel.shape[:-2], kernel.shape[-1]
    products = _product(x, jnp.moveaxis(kernel, -2, 0).reshape(x.shape[-1], -1))
    shifts = enumerate(_shifts(window.padded(products), window, window.outputs(x, kernel), taps))
    return functools.reduce(jnp.add, (y[..., i * features : (i + 1) * features] for i, y in shifts))


def _by_place(x: Array, kernel: Array, window: Window) -> Array:
    """On a tiny map most taps meet only padding, so each output multiplies just its own."""
    outputs, parts = window.outputs(x, kernel), []
    for place in np.ndindex(outputs):
        starts = np.multiply(place, window.strides) - [low for low, _ in window.padding]
        firsts = np.clip(-starts, 0, kernel.shape[:-2])
        lasts = np.clip(x.shape[1:-1] - starts, firsts, kernel.shape[:-2])
        own = kernel[tuple(map(slice, firsts, lasts))].reshape(-1, kernel.shape[-1])
        seen = x[(slice(None), *map(slice, starts + firsts, starts + lasts))]
        parts.append(seen.reshape(len(x), len(own)) @ own)
    return jnp.stack(parts, axis=1).reshape(len(x), *outputs, -1)


def _by_patch(x: Array, kernel: Array, window: Window) -> Array:
    """The gradient of a transformer's patch layer: each input fills a patch of its own."""
    rank, taps = x.ndim - 2, kernel.shape[:-2]
    matrix = jnp.moveaxis(jnp.flip(kernel, range(rank)), -2, 0).reshape(x.shape[-1], -1)
    y = _product(x, matrix).reshape(*x.shape[:-1], *taps, -1)
    pairs = (axis for i in range(1, rank + 1) for axis in (i, rank + i))
    y = y.transpose(0, *pairs, y.ndim - 1).reshape(len(x), *np.multiply(x.shape[1:-1], taps), -1)
    rest = ((0, int(more), 0) for more in np.subtract(window.outputs(x, kernel), y.shape[1:-1]))
    return lax.pad(y, jnp.zeros((), y.dtype), [(0, 0, 0), *rest, (0, 0, 0)])


def _by_phase(x: Array, kernel: Array, window: Window, groups: int, exact: bool) -> Array:
    """Skips the zeros of an inflated input: each phase of the output meets only some taps."""
    outputs, gaps, rank = window.outputs(x, kernel), np.array(window.inflation), x.ndim - 2
    counts, lows = -(-np.array(outputs) // gaps), np.array([low for low, _ in window.padding])
    parts, ones = [], (1,) * rank
    for phase in np.ndindex(window.inflation):
        firsts = (lows - phase) % gaps
        own = kernel[tuple(map(slice, firsts, itertools.repeat(None), gaps))]
        before = (lows - phase - firsts) // gaps
        after = counts + own.shape[:-2] - 1 - x.shape[1:-1] - before
        steady = Window(ones, tuple(zip(before.tolist(), after.tolist(), strict=True)), ones, ones)
        empty = jnp.zeros((len(x), *counts, kernel.shape[-1]), x.dtype)
        parts.append(_best(x, own, steady, groups, exact) if own.size else empty)
    y = jnp.stack(parts).reshape(*window.inflation, *parts[0].shape)
    pairs = (axis for i in range(rank) for axis in (rank + 1 + i, i))
    y = y.transpose(rank, *pairs, y.ndim - 1).reshape(len(x), *(counts * gaps), -1)
    return y[(slice(None), *map(slice, outputs))]
