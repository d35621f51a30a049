"""How long the work on a user's model will take, and how much memory."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .._backend.devices import across_devices, true_float32
from .._backend.sizes import gradient_bytes
from .._core.callables import Traced, as_traced, in_chunks
from .._core.messages import duration, note
from .._reports.tables import as_text

# Batch sizes, and the seconds of a call past which the next is not tried.
_TIMED = (8, 0.5), (32, 0.02), (256, 0)
_SECONDS = 1.0
# Beside its gradients, a part compiles so many programs, and takes so many seconds more.
_PROGRAMS, _BESIDE = 2, 4
# A CPU gives no error when its memory runs out, so a batch's gradient is kept under this.
_MOST_BYTES, _LARGEST_BATCH = 2**32, 256


class Part(NamedTuple):
    name: str
    gradients: float
    guessed: bool = False


class Pace(NamedTuple):
    """Seconds for one example's gradient, and to compile the program that takes it."""

    gradient: float
    compiling: float


def _slope(model: Traced, x: Array) -> Array:
    return jax.grad(lambda point: (model(point).astype(x.dtype) ** 2).sum())(x)


_compiled_slope = across_devices("x")(_slope)


@true_float32()
def timed(model: Traced, x: np.ndarray) -> Pace:
    """The batch grows until the time that a call itself takes is small."""
    for size, enough in _TIMED:
        batch, times = x[np.arange(size) % len(x)], list[float]()
        while len(times) < 2 or (len(times) <= 5 and sum(times[1:]) < _SECONDS):
            started = time.perf_counter()
            _compiled_slope(model, batch).block_until_ready()
            times.append(time.perf_counter() - started)
        if min(times) > enough or jax.process_count() > 1:
            break
    usual = float(np.median(times[1:]))
    return Pace(usual / size, max(times[0] - usual, 0))


def within_memory(model: Traced, x: np.ndarray) -> Traced:
    """On a CPU, a large model runs on a few examples at a time, and twice for a gradient."""
    each = gradient_bytes(model, x)
    if jax.default_backend() != "cpu" or each * _LARGEST_BATCH <= _MOST_BYTES:
        return model
    size = 2 ** int(np.clip(np.log2(_MOST_BYTES / 4 / each), 0, 3))
    return as_traced(Partial(_chunked, model, size))


def _chunked(model: Traced, size: int, x: Array) -> Array:
    return in_chunks(jax.checkpoint(lambda some: model(some)), size, x)


def announce(name: str, pace: Pace, parts: Iterable[Part], advice: str = "") -> None:
    """`advice` follows if the work is long."""
    totals: dict[str, Part] = {}
    for part in parts:
        before = totals[part.name].gradients if part.name in totals else 0
        totals[part.name] = part._replace(gradients=before + part.gradients)
    busy = [part for part in totals.values() if part.gradients]
    if not busy:
        return
    beside = _PROGRAMS * pace.compiling + _BESIDE
    times = [part.gradients * pace.gradient + beside for part in busy]
    whole = Part("in all", sum(part.gradients for part in busy))
    table = [["part", "gradients", "time"]]
    for part, seconds in zip((*busy, whole), (*times, sum(times)), strict=True):
        table.append([part.name, f"{'~' * part.guessed}{part.gradients:,.0f}", duration(seconds)])
    lines = [f"{name}: a gradient takes {1000 * pace.gradient:.3g} ms an example."]
    lines.append(as_text(table, 1))
    if any(part.guessed for part in totals.values()):
        lines.append("  ~ A guess: the more examples survive, the longer they are attacked.")
    if sum(times) > 1800:
        lines.append(f"  {advice}")
    note("\n".join(lines))
