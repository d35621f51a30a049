"""What a model demands of its input, in a form that outlasts tracing and any wrapper.

A traced value cannot raise. So the model names it in its program, at no cost, and `check_demands`
computes the named values for some of the data.
"""

import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from .messages import InputError
from .replay import Operation, Replay

_PREFIX = "robust_jax demands "
_SLACK = 1e-3


def demand(value: Array, least: float, peak: tuple[float, float], message: str) -> None:
    """No value is under `least`, and the greatest is in `peak`. The message may have both ends."""
    checkpoint_name(value, _PREFIX + json.dumps([least, peak, message]))


def demand_pixels(x: Array) -> None:
    """Images whose brightest pixel is 1/255 were divided twice."""
    message = (
        "The model takes pixels in [0, 1], but gets values from {:g} to {:g}. Rescale them: divide "
        "bytes by 255, once, and leave the normalising to the model."
    )
    demand(x, -_SLACK, (1.001 / 255, 1 + _SLACK), message)


class _Watching(Replay):
    def __init__(self) -> None:
        super().__init__()
        self.demands: dict[int, Any] = {}

    def result(self, operation: Operation) -> None:
        name = operation.equation.params.get("name") if operation.name == "name" else None
        if isinstance(name, str) and name.startswith(_PREFIX):
            (value,) = operation.values
            self.demands[len(self.notes)] = json.loads(name.removeprefix(_PREFIX))
            self.notes.append(jnp.stack([-value.min(), value.max()]))


def _ends(model: Callable[[Array], Array], x: Array) -> dict[str, Array]:
    (watching := _Watching())(model, x)
    return {json.dumps([k, *watching.demands[k]]): ends for k, ends in enumerate(watching.notes)}


_compiled_ends = jax.jit(_ends)


def check_demands(model: Callable[[Array], Array], x: np.ndarray, size: int) -> None:
    """On a batch of this size that has the data's least and greatest values."""
    batch = np.array(x[:size])
    if not jax.eval_shape(_ends, model, batch):
        return
    if isinstance(x, np.ndarray):
        ends = [np.unravel_index(at, x.shape)[0] for at in (x.argmin(), x.argmax())]
        batch[-2:] = x[ends][-len(batch) :]
    for stored, (below, high) in _compiled_ends(model, batch).items():
        _, least, peak, message = json.loads(stored)
        if -below < least or high > peak[1] or 0 < high < peak[0]:
            raise InputError(message.format(-float(below) + 0, float(high)))
