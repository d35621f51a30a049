"""Bounding weighted sums of one example's outputs, from the last layer back (Zhang et al. 2018).

The sum is pushed back through affine operations exactly, and through activations between two
lines. Where it can go no further it is bounded on that node's interval.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import intervals
from . import operations as kinds
from .intervals import Known
from .program import Node, Program
from .region import Interval, Region, size

_PIECES = 16  # A curve is held between its lines on so many parts of its interval.
_AT_ONCE = 256
_TINY = 2**16  # Entries of a matrix.


@dataclasses.dataclass(frozen=True)
class _Lines:
    """slopes.low × root + offsets.low <= node <= slopes.high × root + offsets.high."""

    root: Node
    slopes: Interval
    offsets: Interval


@dataclasses.dataclass
class Ready:
    """What the passes in a program's loops share. All of it stays valid as intervals narrow.

    Attributes:
        errors: Each affine node's allowance for rounding.
        matrices: Of tiny convolutions. One product compiles and runs faster than their windows.
    """

    errors: dict[Node, Array] = dataclasses.field(default_factory=dict)
    lines: dict[Node, _Lines | None] = dataclasses.field(default_factory=dict)
    matrices: dict[Node, Array] = dataclasses.field(default_factory=dict)

    def update(self, known: Known, region: Region) -> Self:
        """Adds the nodes that it lacks. It must not be called inside a loop of the program."""
        for node in [*known][1:]:
            if node in self.errors or node in self.lines:
                continue
            if not kinds.is_affine(node):
                self.lines[node] = _relaxed(node, known, region)
                continue
            self.errors[node] = _slack(node, known)
            count, convolves = node.like.size, node.name in kinds.PRODUCTS - {"dot_general"}
            if convolves and count * node.sources[0].like.size <= _TINY:
                units = jnp.eye(count, dtype=node.like.dtype).reshape(count, *node.like.shape)
                self.matrices[node] = _transposed(node, units)[1][0].reshape(count, -1)
        return self

    def transposed(self, node: Node, weights: Array) -> tuple[Array, tuple[Array, ...]]:
        if node not in self.matrices:
            return _transposed(node, weights)
        share = weights.reshape(len(weights), -1) @ self.matrices[node]
        shape = len(weights), *node.sources[0].like.shape
        return jnp.zeros(node.like.shape, node.like.dtype), (share.reshape(shape),)


def upper_bounds(
    program: Program,
    known: Known,
    region: Region,
    target: Node,
    weights: Array,
    *,
    relax: bool,
    mix: Callable[[Array], Array] = lambda same: same,
    rule: Callable[[Node, Array], tuple[Array, Node, Array] | None] = lambda node, own: None,
    ready: Ready | None = None,
) -> Array:
    """The most that each row of `mix(weights)` times `target` can be.

    Without `relax` only affine operations are passed, so `mix` can wait. All examples then share
    the work on `weights`. `rule` sees the weights that reach each node. It may pass them itself,
    by returning a constant, an earlier node and the weights for that.
    """
    ready = ready or Ready()
    if relax:
        weights, mix = mix(weights), lambda same: same
    pending, total = {target: weights}, jnp.zeros(len(weights), weights.dtype)

    def send(node: Node, share: Array) -> None:
        pending[node] = pending[node] + share if node in pending else share

    for node in reversed(program.nodes[1:]):
        if (own := pending.pop(node, None)) is None:
            continue
        if passed := rule(node, own):
            total += passed[0]
            send(*passed[1:])
        elif kinds.is_affine(node):
            offset, shares = ready.transposed(node, own)
            if region.careful is not None:
                error = ready.errors[node] if node in ready.errors else _slack(node, known)
                # Each row was rounded before the mixing, which may cancel what it came from.
                rows = jnp.abs(own) + jnp.abs(mix(own) - own)
                total += region.greatest(rows, Interval(*[jnp.zeros_like(offset)] * 2), error)
            if not all(node.varying) and node.name not in kinds.PRODUCTS | {"mul", "div"}:
                total += region.greatest(mix(own), Interval(offset, offset))
            for source, share in zip(node.sources, shares, strict=True):
                send(source, share)
        elif relax and _is_a_plain_maximum(node):
            # A maximum is at least the value whose floor is highest.
            total += region.greatest(jnp.maximum(own, 0), known[node])
            pull = jax.vjp(node.at, jnp.nan_to_num(known[node.sources[0]].low))[1]
            total += region.greatest(jnp.abs(own), Interval(*[0 * own[0]] * 2), _slack(node, known))
            send(node.sources[0], jax.vmap(pull)(jnp.minimum(own, 0))[0])
        elif relax and (lines := ready.lines.get(node) or _relaxed(node, known, region)):
            error = kinds.gamma(8, own.dtype) * (size(lines.slopes) * size(known[lines.root]))
            error += kinds.gamma(8, own.dtype) * size(known[node])
            total += region.greatest(own, lines.offsets, error)
            slope = jnp.where(own > 0, lines.slopes.high[None], lines.slopes.low[None])
            send(lines.root, own * slope)
        else:
            total += region.greatest(mix(own), known[node])
    if (own := pending.get(program.nodes[0])) is not None:
        rule(program.nodes[0], own)
        total += region.support(mix(own))
    return jnp.where(jnp.isnan(total), jnp.inf, total)


def _is_a_plain_maximum(node: Node) -> bool:
    """JAX has no gradient for a dilated window, which is therefore bounded by its interval."""
    dilations = *node.params.get("window_dilation", ()), *node.params.get("base_dilation", ())
    return node.name in ("reduce_max", "reduce_window_max") and {*dilations} <= {1}


def _transposed(node: Node, weights: Array) -> tuple[Array, tuple[Array, ...]]:
    """An affine node's value at 0, and the weights that its sources get."""
    zeros = [jnp.zeros(each.like.shape, each.like.dtype) for each in node.sources]
    if node.name == "stop_gradient":
        return zeros[0], (weights,)
    offset, pull = jax.vjp(node.at, *zeros)
    return offset, jax.vmap(pull)(weights)


def _slack(node: Node, known: Known) -> Array:
    """The node's own rounding, and that of the sums that push weights back through it."""
    sizes, own = [size(known[each]) for each in node.sources], size(known[node])
    found = kinds.slack(node, sizes, own)
    uses = max(node.like.size // each.like.size for each in node.sources)
    if node.name in kinds.PRODUCTS:
        (weights,) = (each for each in node.operands if not isinstance(each, Node))
        uses = min(node.like.size, jnp.size(weights))
        uses = uses if node.name == "dot_general" else _fan_out(node, weights)
    elif node.name in kinds.SUMS | kinds.INDEXING | kinds.EXTREMES:
        uses = node.like.size if node.name in kinds.INDEXING else max(kinds.terms(node), 64)
    more = kinds.gamma(uses + 2, node.like.dtype)
    if found is None:
        return more * own
    return found * (1 + more / kinds.rounding(node))


def _fan_out(convolution: Node, weights: Array) -> int:
    """How many of its terms one input value is in."""
    if not convolution.varying[0]:
        return convolution.like.size
    numbers = convolution.params.get("dimension_numbers")
    return jnp.size(weights) // jnp.shape(weights)[numbers.rhs_spec[1] if numbers else 2]


def root_of(node: Node) -> Node | None:
    """If the node is an activation, what it is applied to."""
    root = intervals.subject(node) if node.name == "select_n" else node.sources[0]
    fit = root and kinds.is_float(node) and root.like.dtype == node.like.dtype
    usable = fit and root and not kinds.is_affine(node) and intervals.follows(node, root, True)
    return root if usable else None


def _relaxed(node: Node, known: Known, region: Region) -> _Lines | None:
    if (root := root_of(node)) is None:
        return None
    low, high = known[root].low, known[root].high
    finite = jnp.isfinite(high - low) & jnp.isfinite(size(known[node]))
    low, high = jnp.where(finite, low, 0), jnp.where(finite, high, 0)

    def chord(first: Array, last: Array) -> Array:
        return jnp.where(high > low, (last - first) / jnp.where(high > low, high - low, 1), 0)

    if node.name in ("max", "min", "abs") and len(node.sources) == 1:
        kink = next((each for each in node.operands if not isinstance(each, Node)), 0.0)
        points = jnp.stack([low, jnp.clip(jnp.broadcast_to(kink, low.shape), low, high), high])
        values = jax.vmap(node.at)(points)
        # The other line follows the longer of the two straight parts.
        longer = jax.jvp(node.at, ((low + high) / 2,), (jnp.ones_like(low),))[1]
        across = chord(values[0], values[2])
        slopes = Interval(across, longer) if node.name == "min" else Interval(longer, across)
        under, over = (values - slope[None] * points for slope in (slopes.low, slopes.high))
    else:
        shares = jnp.linspace(0, 1, _PIECES + 1, dtype=low.dtype).reshape(-1, *[1] * low.ndim)
        points = jnp.minimum(low[None] + shares * (high - low)[None], high[None]).at[-1].set(high)
        pieces = Interval(points[:-1], points[1:])
        found = jax.vmap(lambda piece: intervals.given(node, root, piece, known, region))(pieces)
        middles = (found.low + found.high) / 2
        slope = chord(middles[0], middles[-1]) * _PIECES / (_PIECES - 1)
        slopes = Interval(slope, slope)
        ends = [slope[None] * each for each in (pieces.low, pieces.high)]
        under, over = found.low - jnp.maximum(*ends), found.high - jnp.minimum(*ends)
    offsets = Interval(under.min(axis=0), over.max(axis=0))
    slopes = jax.tree.map(lambda slope: jnp.where(finite, slope, 0), slopes)
    offsets = jax.tree.map(lambda a, b: jnp.where(finite, a, b), offsets, known[node])
    return _Lines(root, slopes, offsets)


def tightening(
    program: Program, region: Region, budget: float, ready: Ready | None = None
) -> Callable[[Node, Known], None]:
    """For `intervals.forward`: narrows an activation's input by a pass back from each value.

    A layer is left as it is if that would take more than `budget` multiplications.
    """
    work: dict[Node, int] = {}
    shared = ready or Ready()
    spent, layers, done = 0, 0, {program.nodes[0]}
    for node in program.nodes:
        products = node.name in kinds.PRODUCTS
        spent += node.like.size * (kinds.terms(node) if products else 1)
        layers += products
        work[node] = 2 * node.like.size * spent if layers > 1 else 0  # One layer's are exact.

    def tighten(node: Node, known: Known) -> None:
        root = root_of(node)
        if root is None or root in done or not 0 < work[root] <= budget:
            return
        done.add(root)
        shared.update(known, region)
        count, like = root.like.size, root.like

        def bound(index: Array) -> Any:
            row = jax.nn.one_hot(index, count, dtype=like.dtype).reshape(like.shape)
            start = program, known, region, root, jnp.stack([row, -row])
            return upper_bounds(*start, relax=True, ready=shared)

        # Even batches, since a shorter last one would be compiled apart.
        batches = -(-count // (_AT_ONCE // 2))
        rows = jnp.arange(batches * -(-count // batches)).reshape(batches, -1)
        high, below = lax.map(jax.vmap(bound), rows).reshape(-1, 2)[:count].T
        found = Interval(-below.reshape(like.shape), high.reshape(like.shape))
        known[root] = intervals.narrowed(known[root], found)

    return tighten
