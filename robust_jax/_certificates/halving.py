"""Splitting the inputs, where they are few. It serves any activation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend.devices import across_devices
from .._core.callables import Traced
from .._core.threat import Ball, move, per_example, project_offset
from .bounds import margin_bounds
from .branching import Outcome, batch_size
from .region import Interval, Region

MOST_INPUTS = 8


@across_devices("boxes", static=("budget",), exact=True)
def _bounded(
    model: Traced, x: Array, y: Array, ball: Ball, boxes: Interval, budget: float
) -> tuple[Array, ...]:
    """Whether each box is proved, the input to halve, a point to try, and whether that breaks."""
    labels, centre = jnp.full(len(boxes.low), y), jnp.broadcast_to(x, boxes.low.shape)
    upper = margin_bounds(model, Region(boxes, careful=jnp.array(True)), labels, budget)
    own = jnp.arange(upper.shape[1])[None] == y
    rival = jnp.where(own, -jnp.inf, upper).argmax(axis=1)

    def lead(points: Array) -> Array:
        logits = model(points)
        return (jnp.take_along_axis(logits, rival[:, None], 1)[:, 0] - logits[:, y]).sum()

    slope = jnp.nan_to_num(jax.grad(lead)((boxes.low + boxes.high) / 2))
    corner = jnp.where(slope > 0, boxes.high, boxes.low)
    point = move(ball, project_offset(ball, corner - centre, centre), centre)
    # An input on which the model is flat at the centre must still be halved in the end.
    whole = Region.of(ball, x).box
    span = whole.high - whole.low
    effect = jnp.abs(slope) * span
    floor = per_example(effect.reshape(len(effect), -1).mean(axis=1), effect) + 1e-30
    left = (boxes.high - boxes.low) / jnp.where(span > 0, span, 1)
    axis = (left * (effect + floor)).reshape(len(effect), -1).argmax(axis=1)
    return (own | (upper < 0)).all(axis=1), axis, point, model(point).argmax(axis=1) != y


def by_inputs(
    model: Traced, x: np.ndarray, y: int, ball: Ball, most: int, budget: float
) -> Outcome:
    """For an L∞ ball, with the arguments of `by_units`. Depth comes first, so few boxes wait."""
    whole, size = Region.of(ball, jnp.asarray(x)).box, batch_size(model, x)
    waiting, spent = [np.stack([whole.low[0], whole.high[0]])], 0
    while waiting:
        if spent + len(waiting) > most:
            return Outcome(False, None, spent)
        waiting, batch = waiting[:-size], waiting[-size:]
        boxes = Interval(*np.stack((batch * size)[:size], axis=1))
        proved, axes, points, wrong = jax.device_get(_bounded(model, x, y, ball, boxes, budget))
        spent += len(batch)
        if wrong.any():
            return Outcome(False, points[wrong.argmax()], spent)
        for box, done, axis in zip(batch, proved, axes, strict=False):
            waiting += [] if done else _halves(box, axis)
    return Outcome(True, None, spent)


def _halves(box: np.ndarray, axis: int) -> list[np.ndarray]:
    lower, upper = box.copy(), box.copy()
    lower[1:].flat[axis] = upper[:1].flat[axis] = box.reshape(2, -1)[:, axis].mean()
    return [lower, upper]
