"""Carrying an interval forward through each operation (Gowal et al. 2018)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import first_layer
from . import operations as kinds
from .program import VALLEYS, Node, NoRule, Program
from .region import Interval, Region, size

Known = dict[Node, Interval]

_DEEPEST = 8  # Operations between a condition's subject and the branches that it chooses from.
_DOMAINS = {"log": 0.0, "log1p": -1.0, "sqrt": 0.0, "rsqrt": 0.0}
_MAY_BE_UNDEFINED = {*_DOMAINS, "div", "integer_pow", "exp", "exp2", "expm1"}


def forward(
    program: Program,
    region: Region,
    tighten: Callable[[Node, Known], None] = lambda node, known: None,
) -> Known:
    """An interval for every node. `tighten` may narrow those of a node's sources first."""
    known, near = {program.nodes[0]: region.box}, first_layer.start(program, region)
    for node in program.nodes[1:]:
        tighten(node, known)
        known[node] = bounded(node, known, region)
        if (found := first_layer.step(node, near, known, region)) is not None:
            known[node] = narrowed(known[node], found)
    return known


def output(program: Program, known: Known) -> Interval:
    return _interval(program.output, known)


def is_defined(known: Known) -> Array:
    """A model that may give NaN in the region has no answer to certify."""
    risky = [vars(known[node]).values() for node in known if node.name in _MAY_BE_UNDEFINED]
    return jnp.array([jnp.isfinite(end).all() for ends in risky for end in ends]).all()


def narrowed(first: Interval, second: Interval) -> Interval:
    return Interval(jnp.fmax(first.low, second.low), jnp.fmin(first.high, second.high))


def _interval(operand: Any, known: Known) -> Interval:
    return known[operand] if isinstance(operand, Node) else Interval(operand, operand)


def bounded(node: Node, known: Known, region: Region) -> Interval:
    """From the intervals of its sources."""
    values = [_interval(each, known) for each in node.operands]
    if not kinds.is_float(node) and node.like.dtype != bool:
        raise NoRule(node.place or f"{node.name} on {node.like.dtype}")
    if node.name in kinds.PRODUCTS:
        found = _product(node, values, region)
    elif node.name == "select_n":
        return _selected(node, known, region)
    else:
        found = _exact(node, values)
        error = kinds.slack(node, [size(known[each]) for each in node.sources], size(found))
        if error is None:
            return found
        found = Interval(found.low - region.allowing(error), found.high + region.allowing(error))
    if region.careful is None:
        return found
    # Infinities meet as NaN, which a later comparison would take for a definite no.
    low = jnp.where(found.low < jnp.inf, found.low, -jnp.inf)
    return Interval(low, jnp.where(found.high > -jnp.inf, found.high, jnp.inf))


def _exact(node: Node, values: list[Interval]) -> Interval:
    """The bounds in real arithmetic."""
    name, call, first = node.name, node.call, values[0]
    lows, highs = [each.low for each in values], [each.high for each in values]
    rising = kinds.COPYING | kinds.SUMS | kinds.EXTREMES | kinds.STEPS | kinds.RISING
    if name == "max" and node.varying == (True, False):
        # The same values as a maximum's, whose gradient costs more since it shares ties.
        return jax.tree.map(lambda x: jnp.where(x < lows[1], lows[1], x), first)
    if name in _DOMAINS:
        found = _hull(call(first.low), call(first.high))
        return _unless(first.low < _DOMAINS[name], found)
    if name in rising | {"add", "and", "or"} or (name in kinds.INDEXING and kinds.is_affine(node)):
        return Interval(call(*lows), call(*highs))
    if name == "convert_element_type" and kinds.is_float(node):
        return Interval(call(*lows), call(*highs))
    if name in kinds.FALLING | {"neg", "not"}:
        return Interval(call(*highs), call(*lows))
    if name in ("sub", "gt", "ge"):
        return Interval(call(lows[0], highs[1]), call(highs[0], lows[1]))
    if name in ("lt", "le"):
        return Interval(call(highs[0], lows[1]), call(lows[0], highs[1]))
    if name in ("eq", "ne"):
        itself = len({*map(id, node.operands)}) == 1
        always = (lows[0] == highs[1]) & (highs[0] == lows[1]) | itself
        ever = (lows[0] <= highs[1]) & (lows[1] <= highs[0])
        return Interval(always, ever) if name == "eq" else Interval(~ever, ~always)
    if name in ("abs", "square") or (name == "mul" and node.operands[0] is node.operands[1]):
        return _valley(lambda x: call(*[x] * len(values)), 0.0, first)
    if name in VALLEYS:
        return _valley(call, VALLEYS[name][1], first)
    if name == "integer_pow":
        found = (
            _valley(call, 0.0, first) if node.params["y"] >= 0 else _hull(*map(call, lows + highs))
        )
        if node.params["y"] % 2 and node.params["y"] > 0:
            return Interval(call(first.low), call(first.high))
        return _unless((node.params["y"] < 0) & _holds_zero(first), found)
    if name in ("mul", "div"):
        ends = [(v.low, v.high)[: 1 + moves] for v, moves in zip(values, node.varying, strict=True)]
        found = _hull(*(call(a, b) for a in ends[0] for b in ends[1]))
        return _unless(_holds_zero(values[1]), found) if name == "div" else found
    raise NoRule(node.place or name)


def _hull(*points: Array) -> Interval:
    return Interval(functools.reduce(jnp.minimum, points), functools.reduce(jnp.maximum, points))


def _holds_zero(interval: Interval) -> Array:
    return (interval.low <= 0) & (interval.high >= 0)


def _unless(undefined: Array, found: Interval) -> Interval:
    undefined = jnp.broadcast_to(undefined, found.low.shape)
    low = jnp.where(undefined, -jnp.inf, found.low)
    return Interval(low, jnp.where(undefined, jnp.inf, found.high))


def _valley(function: Callable[[Array], Array], bottom: float, x: Interval) -> Interval:
    least = function(jnp.clip(bottom, x.low, x.high))
    return Interval(least, jnp.maximum(function(x.low), function(x.high)))


def _product(node: Node, values: list[Interval], region: Region) -> Interval:
    """By centre and half-width, which takes two products if one operand is constant."""
    call, middles, halves = node.call, [], []
    for each, moves in zip(values, node.varying, strict=True):
        middles.append((each.high + each.low) / 2 if moves else each.low)
        # Widening one operand by this share widens the result by the same share of its terms.
        error = region.allowing(kinds.rounding(node) * size(each)) if moves else 0.0
        halves.append((each.high - each.low) / 2 + error if moves else None)
    (a, b), (a_half, b_half) = middles, halves
    half: Any = 0
    if a_half is not None:
        half += call(a_half, jnp.abs(b) if b_half is None else jnp.abs(b) + b_half)
    if b_half is not None:
        half += call(jnp.abs(a), b_half)
    middle = call(a, b)
    return Interval(middle - half, middle + half)


def subject(node: Node) -> Node | None:
    """What a selection's condition compares with a constant, as x in where(x > 0, ...)."""
    test = node.operands[0]
    simple = isinstance(test, Node) and test.name in ("gt", "ge", "lt", "le")
    if simple and len(test.sources) == 1 and test.sources[0].like.shape == node.like.shape:
        return test.sources[0]
    return None


def follows(operand: Any, root: Node, only: bool = False, depth: int = _DEEPEST) -> bool:
    """Whether each of its values depends on the same value of `root`, or `only` on that."""
    if operand is root or not isinstance(operand, Node):
        return operand is root or only
    if not depth or operand.name not in kinds.ELEMENTWISE or operand.like.shape != root.like.shape:
        return False
    return (all if only else any)(follows(each, root, only, depth - 1) for each in operand.sources)


def given(operand: Any, root: Node, within: Interval, known: Known, region: Region) -> Interval:
    """Its interval, if each value of `root` is known to be `within` a narrower one."""
    narrower, done = known | {root: within}, {root}

    def update(node: Any) -> None:
        if isinstance(node, Node) and node not in done and follows(node, root):
            done.add(node)
            for source in node.sources:
                update(source)
            narrower[node] = bounded(node, narrower, region)

    update(operand)
    return _interval(operand, narrower)


def _selected(node: Node, known: Known, region: Region) -> Interval:
    test, *cases = node.operands
    found = [_interval(case, known) for case in cases]
    if not isinstance(test, Node):
        low = node.call(test, *(each.low for each in found))
        return Interval(low, node.call(test, *(each.high for each in found)))
    if len(cases) != 2 or not kinds.is_float(node):
        raise NoRule(node.place or f"select_n among {len(cases)} arrays of {node.like.dtype}")
    if root := subject(node):
        (low, high), limit = vars(known[root]).values(), test.operands[test.varying[0]]
        cut = jnp.clip(jnp.broadcast_to(limit, low.shape), low, high)
        sides = [Interval(low, cut), Interval(cut, high)]
        sides = sides if (test.name in ("gt", "ge")) == test.varying[0] else sides[::-1]
        found = [given(c, root, side, known, region) for c, side in zip(cases, sides, strict=True)]
    no, yes = found
    always, ever = known[test].low, known[test].high
    low = jnp.minimum(jnp.where(always, yes.low, no.low), jnp.where(ever, yes.low, no.low))
    high = jnp.maximum(jnp.where(always, yes.high, no.high), jnp.where(ever, yes.high, no.high))
    return Interval(low, high)
