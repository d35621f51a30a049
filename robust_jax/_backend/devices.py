"""Spreading a procedure's batches over every device, and keeping their precision on each.

A step is written for the whole batch and the compiler partitions it. It therefore gathers the
negatives and sums the batch statistics across devices, and gives the one-device answer.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from . import compiling, lanes
from .cpu import fast_on_a_cpu, on_a_cpu

Tree = TypeVar("Tree")

# Up to so many values in an example, and in all the arguments, compiling takes longer than running.
_SMALL_EXAMPLE, _SMALL_PROGRAM = 2**11, 2**21


def _mesh() -> Mesh | None:
    """None for one device, which `jax.default_device` asks for."""
    if jax.config.jax_default_device is not None or jax.device_count() == 1:  # type: ignore[attr-defined]
        return None
    return Mesh(np.array(jax.devices()), ("batch",))


def device_count() -> int:
    """Those that a batch is divided among."""
    return jax.device_count() if _mesh() else 1


def _layout(mesh: Mesh, axis: int | None = None) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*([] if axis is None else [*[None] * axis, "batch"])))


def placed(tree: Tree, axis: int | None = None) -> Tree:
    """Starts copying the arrays to the devices: divided along `axis` if it divides, else whole."""
    mesh = _mesh()

    def place(leaf: Any) -> Any:
        if not isinstance(leaf, Array | np.ndarray):
            return leaf
        if mesh is None:
            return leaf if isinstance(leaf, Array) else jax.device_put(leaf)
        even = axis is not None and leaf.shape[axis] % mesh.size == 0
        layout = _layout(mesh, axis if even else None)
        if isinstance(leaf, Array) and leaf.sharding.is_equivalent_to(layout, leaf.ndim):
            return leaf
        if layout.is_fully_addressable:
            return jax.device_put(leaf, layout)
        # Every host has all the data, and fills its own devices.
        whole = leaf.addressable_data(0) if isinstance(leaf, Array) else leaf
        return jax.make_array_from_callback(leaf.shape, layout, whole.__getitem__)

    return jax.tree.map(place, tree)


def detached(tree: Tree) -> Tree:
    """Ordinary arrays, which a user can combine with arrays on any device."""
    return tree if _mesh() is None else jax.tree.map(jnp.asarray, jax.device_get(tree))


def _is_small(arguments: dict[str, Any], batched: tuple[str, ...], axis: int) -> bool:
    """Nor is it being traced, since only the outermost `jax.jit` may have compiler options."""
    total = 0
    for name, value in arguments.items():
        for leaf in jax.tree.leaves(value):
            shape = getattr(leaf, "shape", ())
            if isinstance(leaf, jax.core.Tracer):
                return False
            if name not in batched:
                total += math.prod(shape)
            elif math.prod(shape[axis + 1 :]) > _SMALL_EXAMPLE:
                return False
    return total <= _SMALL_PROGRAM


def across_devices(
    *batched: str, axis: int = 0, static: tuple[str, ...] = (), exact: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` that divides the arguments named `batched` along `axis`. Results come whole.

    `exact` is for a pass whose outputs are a verdict on the model: see `fast_on_a_cpu`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        function, signature = fast_on_a_cpu(function, exact), inspect.signature(function)
        alone = jax.jit(function, static_argnames=static)

        @functools.cache
        def quickly() -> Callable[..., Any]:
            return jax.jit(function, static_argnames=static, compiler_options=compiling.quick())

        @functools.cache
        def divided(mesh: Mesh) -> Callable[..., Any]:
            def run(**arguments: Any) -> Any:
                # Unlike placing, a constraint may divide a batch unevenly.
                parts = {name: arguments[name] for name in batched}
                parts = lax.with_sharding_constraint(parts, _layout(mesh, axis))
                return function(**arguments | parts)

            return jax.jit(run, static_argnames=static, out_shardings=_layout(mesh))

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            lanes.stop_if_asked()
            given = signature.bind(*args, **kwargs).arguments
            if (mesh := _mesh()) is None:
                small = on_a_cpu() and _is_small(given, batched, axis)
                return (quickly() if small else alone)(*args, **kwargs)
            for name in given.keys() - static:
                given[name] = placed(given[name], axis if name in batched else None)
            return divided(mesh)(**given)

        return call

    return decorate


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """By default a GPU rounds the operands of a product to 10 bits, and a TPU to 7."""
    with contextlib.ExitStack() as stack:
        if jax.default_backend() != "cpu" or jax.config.jax_default_matmul_precision:  # type: ignore[attr-defined]
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


@contextlib.contextmanager
def true_float64() -> Iterator[None]:
    """A TPU imitates float64 with two float32 numbers, which breaks ties, so it uses the host."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if jax.default_backend() == "tpu":
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield
