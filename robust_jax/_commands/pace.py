"""How long the work on a user's model will take, and how far it has come."""

import time
from collections.abc import Iterable

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .._callables import Traced, as_traced, in_chunks
from .._devices import across_devices
from .._messages import Progress, Stages, note
from .._precision import true_float32
from .._reports.tables import as_text

# Batch sizes, and the seconds of a call past which the next is not tried.
_TIMED = (8, 0.5), (32, 0.02), (256, 0)
_SECONDS = 1.0
_ODD = 13  # A batch size that no weight is likely to share.
# A CPU gives no error when its memory runs out, so a batch's gradient is kept under this.
_MOST_BYTES, _LARGEST_BATCH = 2**32, 256

# A part's name, its gradients, and whether that count is a guess.
Part = tuple[str, float, bool]


def _slope(model: Traced, x: Array) -> Array:
    return jax.grad(lambda point: (model(point).astype(x.dtype) ** 2).sum())(x)


_compiled_slope = across_devices("x")(_slope)


@true_float32()
def seconds_per_gradient(model: Traced, x: np.ndarray) -> float:
    """For one example. The batch grows until the time that a call itself takes is small."""
    for size, enough in _TIMED:
        batch, times = x[np.arange(size) % len(x)], [0.0]
        _compiled_slope(model, batch).block_until_ready()
        while len(times) <= 5 and sum(times) < _SECONDS:
            started = time.perf_counter()
            _compiled_slope(model, batch).block_until_ready()
            times.append(time.perf_counter() - started)
        if min(times[1:]) > enough or jax.process_count() > 1:
            break
    return float(np.median(times[1:])) / size


def gradient_bytes(model: Traced, x: np.ndarray) -> float:
    """What a forward pass keeps for the gradient, for each example."""
    kept = jax.eval_shape(lambda model, x: jax.vjp(model, x)[1], model, x[[0] * _ODD])
    own = (a for a in jax.tree.leaves(kept) if a.shape[:1] == (_ODD,))
    return sum(a.size * a.dtype.itemsize for a in own) / _ODD


def within_memory(model: Traced, x: np.ndarray) -> Traced:
    """On a CPU, a large model runs on a few examples at a time, and twice for a gradient."""
    each = gradient_bytes(model, x)
    if jax.default_backend() != "cpu" or each * _LARGEST_BATCH <= _MOST_BYTES:
        return model
    size = 2 ** int(np.clip(np.log2(_MOST_BYTES / 4 / each), 0, 3))
    return as_traced(Partial(_chunked, model, size))


def _chunked(model: Traced, size: int, x: Array) -> Array:
    return in_chunks(jax.checkpoint(lambda some: model(some)), size, x)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def announce(name: str, seconds: float, parts: Iterable[Part], advice: str = "") -> None:
    """`advice` follows if the work is long."""
    totals: dict[str, tuple[float, bool]] = {}
    for part, count, guess in parts:
        totals[part] = totals.get(part, (0, guess))[0] + count, guess
    totals["in all"] = sum(count for count, _ in totals.values()), False
    table = [
        [part, f"{'~' * guess}{count:,.0f}", duration(count * seconds)]
        for part, (count, guess) in totals.items()
        if count
    ]
    note(
        f"{name}: a gradient takes {1000 * seconds:.2g} ms an example. Compiling and the critics "
        f"add a few minutes to this:\n{as_text([['part', 'gradients', 'time'], *table], 1)}"
        + "\n  ~ A guess: the more examples survive, the longer they are attacked."
        * any(guess for _, guess in totals.values())
        + f"\n  {advice}" * bool(advice and totals["in all"][0] * seconds > 1800)
    )


class Schedule:
    """One bar for many parts, each as wide as its gradients."""

    def __init__(self, progress: Progress, parts: dict[object, Part], least: float) -> None:
        self._keys = [*parts]
        self._stages = Stages(progress, [count + least for _, count, _ in parts.values()])

    def __getitem__(self, key: object) -> Progress:
        return self._stages[self._keys.index(key)]

    def finish(self) -> None:
        self._stages[len(self._keys) - 1](1, 1)
