"""An L2 or L1 ball through the first product, by the dual norm of its rows.

The box around such a ball is far larger than the ball. So until that product each value is also
carried as centre + reach × d, where the d are the parts of one vector of norm 1.
"""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array, lax

from . import operations as kinds
from .program import Node, Program
from .region import Interval, Region, size

_KEEPING = kinds.REARRANGING | {"broadcast_in_dim", "convert_element_type", "add", "sub", "neg"}


@dataclasses.dataclass(frozen=True)
class Near:
    centre: Array
    reach: Array
    error: Array  # From rounding so far.


def start(program: Program, region: Region) -> dict[Node, Near]:
    if region.centre is None or region.radius is None:
        return {}
    reach = jnp.where(region.box.low < region.box.high, region.radius, 0)
    return {program.nodes[0]: Near(region.centre, reach, jnp.zeros_like(reach))}


def step(
    node: Node, near: dict[Node, Near], known: dict[Node, Interval], region: Region
) -> Interval | None:
    """Carries `near` through the node, or returns the bounds of a product."""
    source, name = node.sources[0], node.name
    if len(node.sources) > 1 or source not in near:
        return None
    (centre, reach, error), largest = vars(near[source]).values(), size(known[source])
    if name == "dot_general" or (name in kinds.PRODUCTS and node.varying[0]):
        error += region.allowing(kinds.rounding(node) * (largest + reach))
        half = _dual(node, reach, region.norm) + kinds.absolute(node, error)
        return Interval(node.at(centre) - half, node.at(centre) + half)
    if node.like.size > source.like.size and name != "pad":
        return None  # A part of d would be used twice.
    keeping = name in _KEEPING | {"mul", "div"} and kinds.is_affine(node)
    if keeping and (name != "pad" or node.varying[0]):
        own = region.allowing(kinds.slack(node, [largest], size(known[node])))
        reach, error = kinds.absolute(node, reach), kinds.absolute(node, error) + own
    elif name not in ("max", "min"):  # Clipping moves no two values further apart.
        return None
    near[node] = Near(node.at(centre), reach, error)
    return None


def _dual(node: Node, reach: Array, norm: str) -> Array:
    (weights,) = (each for each in node.operands if not isinstance(each, Node))
    if norm == "l2":
        # In units of the largest, so that no square underflows.
        sizes = (lax.stop_gradient(jnp.abs(each).max()) for each in (reach, weights))
        top, most = (jnp.maximum(each, 1e-30) for each in sizes)
        squares = node.at((reach / top) ** 2, constant=lambda w: (w / most) ** 2)
        return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0) * top * most
    if node.name == "dot_general":
        a, b = (reach, jnp.abs(weights))[:: 1 if node.varying[0] else -1]
        return _greatest_term(a, b, node.params["dimension_numbers"]).reshape(node.like.shape)
    # Each channel's greatest weight, put at every tap, bounds it for the example's greatest reach.
    channel, batch = kinds.output_axes(node)
    greatest = [
        jnp.broadcast_to(a.max([i for i in range(a.ndim) if i != kept], keepdims=True), a.shape)
        for a, kept in ((reach, batch), (jnp.abs(weights), channel))
    ]
    taps = node.call(jnp.ones_like(reach), jnp.ones_like(weights))
    return node.call(*greatest) / jnp.maximum(taps, 1)


def _greatest_term(a: Array, b: Array, axes: tuple) -> Array:
    """A general product, with a maximum in place of its sum."""

    def matrices(x: Array, inner: tuple[int, ...], outer: tuple[int, ...]) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*inner, *outer)]
        sizes = (math.prod(x.shape[axis] for axis in part) for part in (outer, inner, free))
        return x.transpose(*outer, *inner, *free).reshape(*sizes)

    left, right = (matrices(x, axes[0][k], axes[1][k]) for k, x in enumerate((a, b)))
    return (left[..., None] * right[:, :, None]).max(axis=1)
