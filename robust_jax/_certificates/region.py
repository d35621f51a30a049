"""The set of inputs that a bound must hold for."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.callables import STATIC
from .._core.threat import Ball, box, spread
from .operations import gamma

_HALVINGS = 30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Interval:
    """Bounds for each output. They are infinite where nothing is known.

    Attributes:
        low: No input in the ball gives less.
        high: None gives more.
    """

    low: Array
    high: Array


def size(interval: Interval) -> Array:
    return jnp.maximum(jnp.abs(interval.low), jnp.abs(interval.high))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Region:
    """A box, and for "l2" and "l1" a ball of `radius` around `centre`. All have the inputs' shape.

    `careful` says whether rounding is allowed for. It is 1, 0, or None to save that work.
    """

    box: Interval
    centre: Array | None = None
    radius: Array | None = None
    careful: Array | None = None
    norm: str = dataclasses.field(default="linf", metadata=STATIC)

    @classmethod
    def of(cls, ball: Ball, x: Array, careful: bool = True) -> "Region":
        (low, high), radius = box(ball, x), spread(ball.radius, x)
        # x may be a rounding outside the bounds.
        low = jnp.minimum(jnp.maximum(low, x - radius), x)
        high = jnp.maximum(jnp.minimum(high, x + radius), x)
        # With no radius there is one input, and its output is the answer.
        moves = jnp.any(jnp.asarray(ball.radius) > 0) if careful else None
        if ball.norm == "linf":
            return cls(Interval(low, high), careful=moves)
        return cls(Interval(low, high), x, radius, moves, ball.norm)

    def allowing(self, error: Array | None) -> Array | float:
        if error is None or self.careful is None:
            return 0.0
        return jnp.where(self.careful, lax.stop_gradient(error), 0)

    def support(self, weights: Array) -> Array:
        """The most that each of these weighted sums of one example's input can be."""
        found = self.greatest(weights, self.box)
        if self.centre is None or self.radius is None:
            return found
        flat = weights.reshape(len(weights), -1)
        centre, radius = self.centre.ravel(), self.radius.max()
        ends = jnp.where(flat > 0, self.box.high.ravel()[None], self.box.low.ravel()[None])
        reach = _reach(self.norm, jnp.abs(flat), jnp.abs(ends - centre[None]), radius)
        reach += self.allowing(gamma(centre.size + 8, flat.dtype) * 2 * reach)
        return jnp.fmin(found, self.greatest(weights, Interval(self.centre, self.centre)) + reach)

    def greatest(self, weights: Array, values: Interval, error: Array | None = None) -> Array:
        """The most that each weighted sum can be, of these values give or take `error`.

        It is infinite or NaN where nothing is known.
        """
        middle, half = (values.high + values.low) / 2, (values.high - values.low) / 2
        own = gamma(middle.size + 8, weights.dtype) * size(values)
        half += self.allowing(own if error is None else own + error)
        finite = jnp.isfinite(middle) & jnp.isfinite(half)
        middle, half = (jnp.where(finite, each, 0).ravel() for each in (middle, half))
        flat = weights.reshape(len(weights), -1)
        terms = flat * middle[None] + jnp.abs(flat) * half[None]
        if self.careful is not None:
            terms = jnp.where((flat != 0) & ~finite.ravel()[None], jnp.inf, terms)
        return terms.sum(axis=1)


def _reach(norm: str, weights: Array, room: Array, radius: Array) -> Array:
    """A bound on max w·d over 0 <= d <= room and |d| <= radius, for each row of w >= 0.

    Every price on the norm gives one, by Lagrangian duality, and the best price gives the maximum.
    """

    def moves(price: Array) -> Array:
        if norm == "l1":
            return jnp.where(weights > price, room, 0)
        return jnp.minimum(room, weights / price)

    def cost(move: Array) -> Array:
        return move if norm == "l1" else move**2 / 2

    def halved(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        price = (ends[0] + ends[1]) / 2
        over = cost(moves(price)).sum(axis=1, keepdims=True) > cost(radius)
        return jnp.where(over, price, ends[0]), jnp.where(over, ends[1], price)

    top = jnp.linalg.norm(weights, jnp.inf if norm == "l1" else 2, axis=1, keepdims=True)
    top = jnp.maximum(top if norm == "l1" else top / jnp.where(radius > 0, radius, 1), 1e-30)
    price = lax.fori_loop(0, _HALVINGS, halved, (jnp.zeros_like(top), top))[1]
    move = moves(price)
    return (weights * move - price * cost(move)).sum(axis=1) + price[:, 0] * cost(radius)
