"""A function that JAX cannot look into, made to work under jit, grad and vmap."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def differentiable(
    forward: Callable[[Array], Array],
    backward: Callable[[Array, Array], Array],
    before_backward: Callable[[Array], Array] | None = None,
) -> Callable[[Array], Array]:
    """`backward(x, cotangent)` is the gradient in `x`. Both must treat each example alone."""

    @jax.custom_vjp
    def function(x: Array) -> Array:
        return _by_example(forward)(x)

    function.defvjp(
        lambda x: (_by_example(before_backward or forward)(x), x),
        lambda x, cotangent: (_by_example(backward)(x, cotangent),),
    )
    return function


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
