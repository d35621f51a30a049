"""What kind each operation is, and how far rounding can move its result."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..nets._conv import HALVING
from .program import VALLEYS, Node

# These copy each value at most once, and the rest may repeat it.
REARRANGING = {"reshape", "rev", "slice", "squeeze", "transpose", "pad", "stop_gradient"}
REARRANGING |= {"pvary", "reshard", "sharding_constraint"}
COPYING = REARRANGING | {"broadcast_in_dim", "concatenate", "stack", "tile"}
INDEXING = {"gather", "dynamic_slice"}
SUMS = {"reduce_sum", "reduce_window_sum", "cumsum"}
PRODUCTS = {"dot_general", "conv_general_dilated", HALVING}
EXTREMES = {"max", "min", "clamp", "reduce_max", "reduce_min", "reduce_window_max"}
EXTREMES |= {"reduce_window_min"}
STEPS = {"floor", "ceil", "round", "sign"}
RISING = {
    "tanh",
    "logistic",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "asinh",
    "atan",
}
FALLING = {"erfc", "rsqrt"}
COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne"}
CURVES = RISING | FALLING | {*VALLEYS, "integer_pow", "square"}
ELEMENTWISE = CURVES | STEPS | COMPARISONS | {"add", "sub", "mul", "div", "neg", "abs", "max"}
ELEMENTWISE |= {"min", "clamp", "select_n", "and", "or", "not", "convert_element_type"}

# A library's tanh, exp and the like are trusted to this many roundings.
_CURVE_ROUNDINGS = 16


def is_float(node: Node) -> bool:
    return jnp.issubdtype(node.like.dtype, jnp.floating)


def is_affine(node: Node) -> bool:
    name, varying = node.name, node.varying
    if not all(map(is_float, [node, *node.sources])):
        return False
    if name in PRODUCTS or name == "mul":
        return not all(varying)
    if name in INDEXING or name == "div":
        return not any(varying[1:])
    return name in COPYING | SUMS | {"add", "sub", "neg", "convert_element_type", "select_n"}


def absolute(node: Node, *sizes: Array) -> Array:
    """The most that an affine node moves when its sources move by these."""
    if node.name in PRODUCTS | {"mul", "div"}:
        return node.at(*sizes, constant=jnp.abs)
    if node.name in ("add", "sub", "neg"):
        return jnp.broadcast_to(sum(sizes), node.like.shape)
    return node.at(*sizes, constant=jnp.zeros_like if node.name in COPYING else lambda same: same)


def terms(node: Node) -> int:
    """How many numbers are summed for each of its values."""
    shapes = [
        each.like.shape if isinstance(each, Node) else jnp.shape(each) for each in node.operands
    ]
    if node.name == "dot_general":
        return math.prod(shapes[0][axis] for axis in node.params["dimension_numbers"][0][0])
    if node.name in PRODUCTS:
        return math.prod(shapes[1]) // shapes[1][output_axes(node)[0]]
    if node.name == "reduce_window_sum":
        return math.prod(node.params["window_dimensions"])
    axes = node.params.get("axes", [node.params.get("axis")]) if node.name in SUMS else ()
    return math.prod(shapes[0][axis] for axis in axes)


def output_axes(convolution: Node) -> tuple[int, int]:
    """Where its kernel has the output channels, and its input the batch."""
    if convolution.name == HALVING:
        return 3, 0
    numbers = convolution.params["dimension_numbers"]
    return numbers.rhs_spec[0], numbers.lhs_spec[0]


def gamma(count: int, dtype: Any) -> float:
    """The worst relative error of so many roundings in a row (Higham 2002, Lemma 3.1)."""
    share = count * float(jnp.finfo(dtype).eps) / 2
    return share / (1 - share) if share < 1 else math.inf


def rounding(node: Node) -> float:
    """Of the size of its terms. It counts twice, for the model's errors and for the bound's."""
    count = _CURVE_ROUNDINGS if node.name in CURVES else terms(node) + 1
    return 2 * gamma(count + 2 * (node.name in PRODUCTS), node.like.dtype)


def slack(node: Node, sizes: Sequence[Array], size: Array) -> Array | None:
    """How far rounding can move it, from its sources' sizes and its own. None if it cannot."""
    name = node.name
    if not is_float(node):
        return None
    if name == "convert_element_type":
        same = node.like.dtype == node.sources[0].like.dtype or not is_float(node.sources[0])
        return None if same else rounding(node) * size
    if name in PRODUCTS | SUMS:
        return rounding(node) * node.at(*sizes, constant=jnp.abs)
    if name in ("add", "sub"):
        # A compiler may fuse or regroup it with what came before.
        return rounding(node) * (size + sum(sizes))
    if name in VALLEYS:
        return rounding(node) * (size + sizes[0] + 1)
    if name in RISING | FALLING:
        return rounding(node) * (size + (name not in ("exp", "exp2", "sqrt", "rsqrt")))
    return rounding(node) * size if name in CURVES | {"mul", "div"} else None
