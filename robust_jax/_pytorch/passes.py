"""A module's pass as a JAX function, with gradients in its inputs and its weights."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.tree_util import Partial

from .._backend.converted import IN_PLAIN_JAX
from .._backend.foreign import differentiable, keeping, opaque
from .._core.messages import InputError
from . import conversion
from .bridge import in_torch
from .host import Host, Pass, Weights

_TICKET = jax.ShapeDtypeStruct((), jnp.int32)


def run(
    host: Host,
    x: Any,
    weights: Weights | None = None,
    key: Array | None = None,
    for_logits: bool = False,
) -> Array:
    """Without `weights`, the module runs with those that it has at that moment."""
    x = _checked(host, x)
    kept = host.probe(x.shape[1:], for_logits).kept
    if IN_PLAIN_JAX.value:
        return conversion.converted(host, x, weights, for_logits)
    if weights is None and key is None:
        return keeping(kept, _of_the_inputs(host, x))
    seed = None if key is None else jax.random.bits(key, (2,), jnp.uint32)
    return keeping(kept, _of_everything(host, Pass(None, for_logits), x, weights or {}, seed)[0])


def by_batch(host: Host, x: Any, weights: Weights) -> tuple[Array, Weights]:
    """The output when normalised by this batch, and the statistics after taking it in."""
    return _of_everything(host, Pass(by_batch=True), _checked(host, x), weights, None)


def _checked(host: Host, x: Any) -> Array:
    host.check_mode()
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise InputError(f"The model takes floats, not {x.dtype}. Convert them.")
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _like(host: Host, x: Array, for_logits: bool = False) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((x.shape[0], *host.probe(x.shape[1:], for_logits).shape), x.dtype)


def _of_the_inputs(host: Host, x: Array) -> Array:
    """Only examples go in and out, so under vmap it takes them all in one batch."""

    def forward(x: Array, keep: str | None = None) -> Array:
        def work(weights: Weights, x: Any) -> Any:
            return host.forward(x, weights, None, Pass(keep))[0]

        return in_torch(work, _like(host, x), x, borrowed={})

    def slope(weights: Weights, x: Any, cotangent: Any) -> Any:
        return host.backward(x, weights, None, None, cotangent, Pass("inputs"))[0]

    def backward(x: Array, cotangent: Array) -> Array:
        return in_torch(slope, jax.ShapeDtypeStruct(x.shape, x.dtype), x, cotangent, borrowed={})

    return differentiable(forward, backward, lambda x: forward(x, "inputs"))(x)


def _shapes(arrays: Any) -> Any:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arrays)


def _of_everything(host: Host, plain: Pass, *arguments: Any) -> tuple[Array, Weights]:
    def forward(how: Pass, x: Array, weights: Weights, seed: Any) -> tuple[Array, Weights, Array]:
        def work(weights: Weights, x: Any, seed: Any) -> Any:
            output, statistics, ticket = host.forward(x, weights, seed, how)
            return output, statistics, np.int32(ticket)

        statistics = {name: weights[name] for name in host.statistics} if how.by_batch else {}
        like = _like(host, x, how.for_logits), _shapes(statistics), _TICKET
        return in_torch(work, like, x, seed, borrowed=weights)

    def backward(how: Pass, given: Any, ticket: Array, cotangent: Array) -> tuple[Any, ...]:
        def work(weights: Weights, x: Any, seed: Any, ticket: Any, cotangent: Any) -> Any:
            return host.backward(x, weights, seed, int(ticket), cotangent, how)

        x, weights, seed = given
        trained = {name: weights[name] for name in host.trained} if how.keep == "weights" else {}
        like = _shapes((x, trained))
        slope, rest = in_torch(work, like, x, seed, ticket, cotangent, borrowed=weights)
        return slope, dict.fromkeys(weights) | rest if rest else None, None

    def before(x: Any, weights: Any, seed: Any) -> tuple[Any, Any]:
        keep = "weights" if any(each.perturbed for each in weights.values()) else "inputs"
        how = dataclasses.replace(plain, keep=keep)
        given = custom_vjp_primal_tree_values((x, weights, seed))
        output, statistics, ticket = forward(how, *given)
        return (output, statistics), Partial(functools.partial(backward, how), given, ticket)

    def after(pull_back: Any, cotangents: Any) -> tuple[Any, ...]:
        return (None,) * 3 if isinstance(cotangents[0], SymbolicZero) else pull_back(cotangents[0])

    function = opaque(lambda x, weights, seed: forward(plain, x, weights, seed)[:2])
    function.defvjp(before, after, symbolic_zeros=True)
    return function(*arguments)
