"""A function that JAX cannot look into, made to work under jit, grad and vmap."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

OPAQUE = "robust_jax_opaque"


def opaque(function: Callable[..., Any]) -> Any:
    """`jax.custom_vjp`, under a name that tells the attacks not to look for another gradient."""

    def robust_jax_opaque(*arguments: Any) -> Any:
        return function(*arguments)

    return jax.custom_vjp(robust_jax_opaque)


def differentiable(
    forward: Callable[..., Array],
    backward: Callable[..., Array],
    before_backward: Callable[..., Array] | None = None,
    weights: tuple[Any, ...] = (),
) -> Callable[[Array], Array]:
    """`backward(x, cotangent)` is the gradient in `x`. Both must treat each example alone.

    Each takes any `weights` first. If they closed over traced ones, grad of a jit would fail.
    """

    def call(function: Callable[..., Array], weights: tuple[Any, ...], *arrays: Array) -> Array:
        return _by_example(functools.partial(function, *weights))(*arrays)

    function = opaque(functools.partial(call, forward))
    function.defvjp(
        lambda weights, x: (call(before_backward or forward, weights, x), (weights, x)),
        lambda kept, cotangent: (None, call(backward, *kept, cotangent)),
    )
    return functools.partial(function, weights)


def _by_example(function: Callable[..., Array]) -> Callable[..., Array]:
    """Under vmap, the mapped axis joins the batch."""
    wrapped = jax.custom_batching.custom_vmap(lambda *arrays: function(*arrays))

    @wrapped.def_vmap
    def mapped(size: int, is_mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        pairs = zip(arrays, is_mapped, strict=True)
        stacked = [a if own else jnp.broadcast_to(a, (size, *a.shape)) for a, own in pairs]
        found = wrapped(*(a.reshape(-1, *a.shape[2:]) for a in stacked))
        return found.reshape(size, -1, *found.shape[1:]), True

    return wrapped


def keeping(size: int, z: Array) -> Array:
    """`z`, with an empty residual whose shape says that each example keeps so many bytes outside.

    `gradient_bytes` then counts them, whatever wraps the function.
    """
    same = opaque(lambda z: z)
    same.defvjp(lambda z: (z, jnp.zeros((z.shape[0], 0, size), jnp.uint8)), lambda _, g: (g,))
    return same(z)


def on_the_host(function: Callable[..., Any], like: Any, *arrays: Any) -> Any:
    """`function` of NumPy copies of the arrays, from inside a program. `like` has the shapes."""

    def called(*given: Any) -> Any:
        return function(*jax.tree.map(lambda each: np.asarray(each).copy(), given))

    def in_place(context: Any, outputs: Any, *given: Any) -> None:
        for output, values in zip(*map(jax.tree.leaves, (outputs, called(*given))), strict=True):
            np.asarray(output)[...] = values

    # On a CPU pure_callback copies large arguments with the very threads that wait for it.
    if jax.default_backend() == "cpu":
        return buffer_callback(in_place, like, vmap_method="sequential")(*arrays)
    return jax.pure_callback(called, like, *arrays, vmap_method="sequential")
