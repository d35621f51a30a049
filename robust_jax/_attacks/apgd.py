"""Auto-PGD (Croce and Hein 2020): momentum, and a step that halves when an example stalls."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend.devices import across_devices
from .._core.callables import Traced
from .._core.threat import Ball, box, move, per_example, project_offset, rows, scaled, spread
from .margins import Best, log_odds, where
from .repair import StandIn
from .steps import ascend, random_offset

_MOMENTUM = 0.25
_RISING_SHARE = 0.75
# The shares of the steps after which progress is reviewed.
_REVIEWS = (0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93)
_WIDE_SHARE = 0.6
_MAX_PROBES = 4096


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Point:
    offset: Array
    value: Array
    slope: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _State:
    now: _Point
    top: _Point
    previous: Array
    size: Array  # In radii.
    rises: Array  # Since the last review, as are the next two.
    steps: Array
    to_beat: Array
    best: Best


@across_devices("x", "y", "target", static=("differences",))
def apgd(
    key: Array,
    logits_fn: Traced,
    x: Array,
    y: Array,
    ball: Ball,
    target: Array,
    temperature: Array,
    steps: int,
    widening: float,
    differences: bool = False,
    stand_in: StandIn | None = None,
) -> tuple[Best, Array, Array]:
    """Climbs `log_odds` from a random start. With `differences` it uses no gradient.

    A robust model is often flat or rugged near the input, and shows the way only further out. So
    with a `widening` above 1 the ball starts that many times as wide, and shrinks to its true size.
    A `stand_in` is climbed in the model's place. The point is still chosen by the model's margin.

    Returns:
        The point of largest margin, the largest log-odds, and whether their slope was unusable.
    """
    noise = random_offset(key, ball, x)
    wide_steps = jnp.where(widening > 1, jnp.floor(_WIDE_SHARE * steps), 0)
    reviews = wide_steps + jnp.ceil(jnp.array(_REVIEWS) * (steps - wide_steps))

    def objective(point: Array, elapsed: Array) -> tuple[Array, tuple[Array, Array]]:
        logits = (stand_in(point, elapsed) if stand_in else logits_fn(point)).astype(x.dtype)
        values = log_odds(logits / temperature, y, target)
        return values.sum(), (values, logits)

    def visit(offset: Array, elapsed: Array) -> tuple[_Point, Array]:
        point = move(ball, offset, x)
        if differences:
            values, logits = objective(point, elapsed)[1]
            slope = _differences(lambda probe: objective(probe, elapsed)[1][0], point, ball)
        else:
            slope, (values, logits) = jax.grad(objective, has_aux=True)(point, elapsed)
        if stand_in:
            logits = logits_fn(point).astype(x.dtype)
        return _Point(offset, values, slope), logits

    def step(k: Array, state: _State) -> _State:
        wide = k < wide_steps
        around = scaled(ball, jnp.where(wide, widening ** (1 - k / wide_steps), 1))
        cosine = (0.5 if ball.norm == "l1" else 1) * (1 + jnp.cos(jnp.pi * k / steps))
        size = jnp.where(k <= wide_steps, cosine, state.size).astype(x.dtype)
        offset, length = state.now.offset, spread(around.radius, x) * per_example(size, x)
        ahead = ascend(around, x, offset, state.now.slope, length, noise)
        mixed = (1 - _MOMENTUM) * ahead + _MOMENTUM * (2 * offset - state.previous)
        # Step 0 only visits the start, so that the model is compiled once.
        ahead = jnp.select([k == 0, k <= wide_steps + 1], [noise, ahead], mixed)
        now, logits = visit(project_offset(around, ahead, x), k / steps)
        # Points of the wider ball count for nothing.
        updated = state.best.update(now.offset, logits, y)
        best = jax.tree.map(functools.partial(jnp.where, wide), state.best, updated)
        higher = (k <= wide_steps) | (now.value > state.top.value)
        top = jax.tree.map(functools.partial(where, higher), now, state.top)

        rises, count = state.rises + (now.value > state.now.value), state.steps + 1
        review = (k == reviews).any()
        afresh = review | wide
        stalled = review & ((rises < _RISING_SHARE * count) | (top.value <= state.to_beat))
        return _State(
            now=jax.tree.map(functools.partial(where, stalled), top, now),
            top=top,
            previous=where(stalled, top.offset, offset),
            size=jnp.where(stalled, size / 2, size),
            rises=jnp.where(afresh, 0, rises),
            steps=jnp.where(afresh, 0, count),
            # A step that was just halved need not have passed the best value yet.
            to_beat=jnp.where(review, jnp.where(stalled, -jnp.inf, top.value), state.to_beat),
            best=best,
        )

    best, count = Best.empty(x), jnp.zeros(len(x), jnp.int32)
    start = _Point(best.offset, best.margin, best.offset)
    first = _State(
        start, start, start.offset, jnp.zeros(len(x), x.dtype), count, count, start.value, best
    )
    last = lax.fori_loop(0, steps + 1, step, first)
    blind = ~(jnp.abs(rows(last.top.slope)) > 0).any(axis=1)
    return last.best, last.top.value, blind


def probes(features: int) -> int:
    """The pairs of passes that one slope by differences takes."""
    return -(-features // -(-features // _MAX_PROBES))


def _differences(objective: Callable[[Array], Array], point: Array, ball: Ball) -> Array:
    """Slopes over steps wide enough to cross a quantiser's levels, for runs of features at once."""
    count = rows(point).shape[1]
    run = -(-count // _MAX_PROBES)
    groups = (jnp.arange(count) // run).reshape((1, *point.shape[1:]))
    # An L2 or L1 attack moves a feature by anything from its even share to the whole radius.
    width = spread(ball.radius, point) * count ** {"linf": 0, "l2": -0.25, "l1": -0.25}[ball.norm]
    low, high = box(ball, point)
    ends = jnp.stack([jnp.maximum(point - width, low), jnp.minimum(point + width, high)])

    def rise(group: Array) -> Array:
        below, above = lax.map(lambda end: objective(jnp.where(groups == group, end, point)), ends)
        return above - below

    rises = lax.map(rise, jnp.arange(probes(count))).T[:, groups.reshape(-1)]
    return rises.reshape(point.shape) / jnp.where(ends[1] > ends[0], ends[1] - ends[0], jnp.inf)
