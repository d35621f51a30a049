"""A module's pass as a JAX function, with gradients in its inputs and its weights."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.tree_util import Partial

from .._backend.converted import IN_PLAIN_JAX
from .._backend.foreign import differentiable, keeping, on_the_host, opaque
from .._core.messages import InputError
from . import conversion, modules
from .host import Host, Weights

_TICKET = jax.ShapeDtypeStruct((), jnp.int32)


def run(
    host: Host,
    x: Any,
    weights: Weights | None = None,
    key: Array | None = None,
    for_logits: bool = False,
) -> Array:
    """Without `weights`, the module runs with those that it has at that moment."""
    modules.check_mode(host.module, host.stochastic)
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise InputError(f"The model takes floats, not {x.dtype}. Convert them.")
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    kept = host.probe(x.shape[1:], for_logits).kept
    if IN_PLAIN_JAX.value:
        return conversion.converted(host, x, weights, for_logits)
    if weights is None and key is None:
        return keeping(kept, _of_the_inputs(host, x))
    seed = None if key is None else jax.random.bits(key, (2,), jnp.uint32)
    return keeping(kept, _of_everything(host, for_logits, x, weights or {}, seed))


def _like(host: Host, x: Array, for_logits: bool = False) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((x.shape[0], *host.probe(x.shape[1:], for_logits).shape), x.dtype)


def _of_the_inputs(host: Host, x: Array) -> Array:
    """Only examples go in and out, so under vmap it takes them all in one batch."""

    def forward(x: Array, keep: str | None = None) -> Array:
        return on_the_host(lambda x: host.forward(x, {}, None, keep)[0], _like(host, x), x)

    def slope(x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        return host.backward(x, {}, None, None, cotangent)[0]

    def backward(x: Array, cotangent: Array) -> Array:
        return on_the_host(slope, jax.ShapeDtypeStruct(x.shape, x.dtype), x, cotangent)

    return differentiable(forward, backward, lambda x: forward(x, "inputs"))(x)


def _of_everything(host: Host, for_logits: bool, *arguments: Any) -> Array:
    def forward(keep: str | None, x: Array, weights: Weights, seed: Any) -> tuple[Array, Array]:
        def work(weights: Weights, x: np.ndarray, seed: Any) -> Any:
            output, ticket = host.forward(x, weights, seed, keep, for_logits)
            return output, np.int32(ticket)

        like = _like(host, x, for_logits), _TICKET
        return on_the_host(work, like, x, seed, borrowed=weights)

    def backward(keep: str, given: Any, ticket: Array, cotangent: Array) -> tuple[Any, ...]:
        def work(weights: Weights, x: np.ndarray, seed: Any, ticket: Any, cotangent: Any) -> Any:
            return host.backward(x, weights, seed, int(ticket), cotangent, keep, for_logits)

        x, weights, seed = given
        wanted = x, weights if keep == "weights" else {}
        like = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), wanted)
        slope, rest = on_the_host(work, like, x, seed, ticket, cotangent, borrowed=weights)
        return slope, rest or None, None

    def before(x: Any, weights: Any, seed: Any) -> tuple[Array, Any]:
        keep = "weights" if any(each.perturbed for each in weights.values()) else "inputs"
        given = custom_vjp_primal_tree_values((x, weights, seed))
        output, ticket = forward(keep, *given)
        return output, Partial(functools.partial(backward, keep), given, ticket)

    def after(pull_back: Any, cotangent: Any) -> tuple[Any, ...]:
        return (None,) * 3 if isinstance(cotangent, SymbolicZero) else pull_back(cotangent)

    function = opaque(lambda x, weights, seed: forward(None, x, weights, seed)[0])
    function.defvjp(before, after, symbolic_zeros=True)
    return function(*arguments)
