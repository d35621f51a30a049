"""Activations of two straight parts, such as ReLU, which a proof can split (Wang et al. 2021).

A sub-problem gives each unit a side of its kink, or 0, and one number to tune. For a unit that is
not split, that places its free line between the two slopes (Xu et al. 2021). For one that is, it is
the multiplier of the constraint. Every choice of those numbers gives a valid bound.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import operations as kinds
from .backward import root_of
from .intervals import Known
from .program import Node, Program
from .region import Interval, Region, size

_SLOPES = {"max": (0.0, 1.0), "min": (1.0, 0.0), "abs": (-1.0, 1.0)}


def _slope(case: Any, root: Node) -> Any:
    """If one side of a selection is a multiple of `root`, the factor."""
    if not isinstance(case, Node):
        return 0.0 if _is_zero(case) else None
    if case.name == "mul" and case.sources == [root]:
        return case.operands[case.varying[0]]
    return 1.0 if case is root else None


def _is_zero(constant: Any) -> bool:
    try:
        return not np.asarray(constant).any()
    except TypeError:  # It is traced.
        return False


def _form(node: Node) -> tuple[Node, Any, Any, Any] | None:
    """Its input, its kink, and its slopes to the left and to the right."""
    if node.name not in (*_SLOPES, "select_n") or node.like.dtype not in (np.float32, np.float64):
        return None
    if not node.sources or (root := root_of(node)) is None:
        return None
    if node.name in _SLOPES:
        kink = next((each for each in node.operands if not isinstance(each, Node)), 0.0)
        return (root, kink, *_SLOPES[node.name]) if len(node.sources) == 1 else None
    test, *cases = node.operands
    slopes = [_slope(case, root) for case in cases]
    if not _is_zero(test.operands[test.varying[0]]) or any(each is None for each in slopes):
        return None
    left, right = slopes if (test.name in ("gt", "ge")) == test.varying[0] else slopes[::-1]
    return root, 0.0, left, right


@dataclasses.dataclass(frozen=True)
class Hinge:
    """A layer of them on one example's intervals. Every array has the layer's shape.

    Attributes:
        place: That of its units among all.
        kink: Moved to the nearest point of the unit's interval.
        level: The value there.
    """

    root: Node
    place: slice
    ends: Interval
    kink: Array
    level: Array
    left: Array
    right: Array

    @property
    def bent(self) -> Array:
        """The units whose kink is inside their interval."""
        return (
            (self.ends.low < self.kink) & (self.kink < self.ends.high) & (self.left != self.right)
        )

    @property
    def share(self) -> Array:
        """Of each interval, that lies to the right of its kink."""
        width = self.ends.high - self.ends.low
        return (self.ends.high - self.kink) / jnp.where(width > 0, width, 1)

    @property
    def lift(self) -> Array:
        """How far the chord passes above the kink."""
        return (self.right - self.left) * self.share * (self.kink - self.ends.low)

    def own(self, units: Array) -> Array:
        return units[self.place].reshape(self.kink.shape)

    def passed(
        self, weights: Array, sides: Array, tuned: Array, region: Region
    ) -> tuple[Array, Array]:
        """A constant and weights on the input, whose sum bounds that of these on the output."""
        sides, tuned, bend = self.own(sides), self.own(tuned), self.right - self.left
        chord = (sides == 0) & (weights * bend > 0)
        between = jnp.where(self.bent & ~chord, tuned, self.share)
        slope = self.left + bend * jnp.where(sides == 0, between, sides > 0)
        push = sides * jnp.where(tuned < 0, 0, tuned)
        if region.careful is None:
            offset = self.level - slope * self.kink + jnp.where(chord, self.lift, 0)
            return (weights * offset - push * self.kink).sum(), weights * slope + push
        offsets, error = self._offsets(slope, sides)
        total = region.greatest(weights[None], offsets, error)
        total += region.greatest(push[None], Interval(-self.kink, -self.kink))
        return total[0], weights * slope + push

    def _offsets(self, slope: Array, sides: Array) -> tuple[Interval, Array]:
        """The range of the output less slope × input, whatever the slope, and its rounding."""
        low = jnp.where(sides > 0, self.kink, self.ends.low)
        high = jnp.where(sides < 0, self.kink, self.ends.high)
        gaps = jnp.stack(
            [
                self.level + self.left * (low - self.kink) - slope * low,
                self.level - slope * self.kink,
                self.level + self.right * (high - self.kink) - slope * high,
            ]
        )
        steepest = jnp.abs(slope) + 2 * jnp.maximum(jnp.abs(self.left), jnp.abs(self.right))
        error = kinds.gamma(8, slope.dtype) * (steepest * size(self.ends) + jnp.abs(self.level))
        return Interval(gaps.min(axis=0), gaps.max(axis=0)), error


def hinge_of(node: Node, known: Known, start: int) -> Hinge | None:
    """If the node is one. A unit with an infinite interval spoils every bound."""
    if (form := _form(node)) is None:
        return None
    root, like = form[0], node.like
    kink, left, right = (jnp.broadcast_to(each, like.shape).astype(like.dtype) for each in form[1:])
    kink = jnp.clip(kink, known[root].low, known[root].high)
    level = node.at(kink) if node.name in _SLOPES else kink * jnp.where(kink > 0, right, left)
    return Hinge(root, slice(start, start + like.size), known[root], kink, level, left, right)


def hinges_of(program: Program, known: Known) -> dict[Node, Hinge]:
    """Those whose intervals are known."""
    found, count = {}, 0
    for node in program.nodes[1:]:
        if node in known and (hinge := hinge_of(node, known, count)):
            found[node], count = hinge, hinge.place.stop
    return found
