"""Bounds on a model's outputs, and on the differences of its logits."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._backend.converted import check_errors, conversion_errors
from .._backend.cpu import fast_on_a_cpu
from .._core.arrays import is_concrete
from .._core.callables import Encode, as_traced, jit_with_models
from .._core.meshes import on_any_mesh
from .._core.threat import Ball, check_inputs, mark_invalid, per_example, rows
from . import backward, intervals
from .program import Node, program_of
from .region import Interval, Region


def interval_bounds(model: Encode, x: ArrayLike, ball: Ball) -> Interval:
    """Bounds every output of `model`, for every input in the ball (Gowal et al. 2018).

    The bounds are differentiable in the weights, the inputs and the radius. Each operation is
    widened by the most that rounding can move it, except at radius 0, where both ends are the
    model's output. They are very wide for most networks that were not trained on them.

    Args:
        model: Any JAX function of a batch, or a module from `from_torch`, that
            treats each example alone.
        x: Inputs of shape (n, ...).
        ball: Where each input may move.

    Raises:
        InputError: The model has an operation with no rule, which the message names.

    Examples:
        >>> ball = rj.Ball("linf", 1.5, bounds=None)
        >>> found = rj.interval_bounds(jax.nn.relu, jnp.array([[0.5]]), ball)
        >>> print(found.low, found.high)
        [[0.]] [[2.]]
    """
    found, errors = _checked_bounds(as_traced(model), check_inputs(x, ball), ball)
    if errors and is_concrete(errors[0]):
        check_errors(*errors)
    return found


def _bounds(model: Encode, x: Array, ball: Ball) -> tuple[Interval, tuple[Array, ...]]:
    """With the errors of any conversion. Under jit nothing can raise, so large ones give NaN."""
    program = program_of(model, x)
    found = intervals.output(program, intervals.forward(program, Region.of(ball, x)))
    valid = ~jnp.isnan(rows(mark_invalid(ball, x, x))).any(axis=1)
    errors = conversion_errors(model, jax.lax.stop_gradient(x)) if program.converted else ()
    for error in errors:
        valid &= error <= 1

    def marked(end: Array) -> Array:
        by_example = end.shape[:1] == valid.shape
        return jnp.where(per_example(valid, end) if by_example else valid.all(), end, jnp.nan)

    return jax.tree.map(lambda end: marked(jnp.asarray(end)), found), errors


_checked_bounds = jit_with_models(on_any_mesh(fast_on_a_cpu(_bounds, exact=True)))


def over(model: Encode, region: Region) -> Interval:
    program = program_of(model, region.box.low)
    return intervals.output(program, intervals.forward(program, region))


def margin_bounds(
    logits_fn: Encode, region: Region, y: Array, budget: float | None = None
) -> Array:
    """Shape (n, classes): the most that each logit can exceed that of the class y by.

    The last affine layers are folded into each difference. With a `budget` the pass goes back to
    the input, and spends up to so many multiplications on narrowing each layer's intervals.
    """

    def one(region: Region, label: Array) -> Array:
        region = dataclasses.replace(jax.tree.map(lambda a: a[None], region), careful=careful)
        program = program_of(lambda x: logits_fn(x).ravel(), region.box.low)
        if not isinstance(last := program.output, Node):
            return jnp.asarray(last) - jnp.asarray(last)[label]
        ready = backward.Ready()
        tighten = backward.tightening(program, region, budget or 0, ready)
        known = intervals.forward(program, region, tighten)
        start = last, jnp.eye(last.like.size, dtype=last.like.dtype)
        found = [
            backward.upper_bounds(
                program,
                known,
                region,
                *start,
                relax=relax,
                mix=lambda w: w - w[label][None],
                ready=ready,
            )
            for relax in (False, True)[: 1 + (budget is not None)]
        ]
        best = jnp.where(intervals.is_defined(known), jnp.min(jnp.stack(found), axis=0), jnp.inf)
        return jnp.where(jnp.arange(len(best)) == label, 0, best)

    careful = region.careful
    return jax.vmap(one)(dataclasses.replace(region, careful=None), y)
