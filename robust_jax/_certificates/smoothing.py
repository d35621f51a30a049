"""An L2 radius by randomised smoothing (Cohen et al. 2019), from forward passes alone."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from .._attacks.accuracy import with_finite_logits
from .._backend import procedures
from .._backend.batches import check_model, in_batches
from .._backend.devices import across_devices, placed
from .._backend.sizes import at_once
from .._core.arrays import check_data, check_labels, check_logits
from .._core.callables import Encode, Traced, as_traced
from .._core.checks import check_count, check_positive
from .._core.messages import InputError, Progress
from .._core.threat import in_jax_floats

CHOOSING, DRAWS, CONFIDENCE = 64, 1000, 0.999


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SmoothedAccuracy:
    """Of the smoothed model. Its proved accuracy at L2 radius r is `(radius > r).mean()`.

    Attributes:
        clean: The share that it gets right, without abstaining.
        radius: Within it, each example's answer stays right. It is 0 if that is wrong or abstains.
        confidence: The probability with which each radius holds.
    """

    clean: float
    radius: np.ndarray = dataclasses.field(repr=False)
    confidence: float


@procedures.scores
def smoothed_accuracy(
    key: Array,
    logits_fn: Encode,
    x: ArrayLike,
    y: ArrayLike,
    *,
    sigma: float,
    draws: int | None = None,
    confidence: float = CONFIDENCE,
    progress: Progress | None = None,
) -> SmoothedAccuracy:
    """Proves an L2 radius for the smoothed model, and not for `logits_fn` itself.

    That model answers with the class that `logits_fn` most often gives under Gaussian noise, which
    is not clipped. 64 draws choose the class, and new ones count it. With p the Clopper-Pearson
    floor on its share, the radius is sigma × Φ⁻¹(p), and the model abstains unless p > 1/2.

    Args:
        key: Seeds the noise.
        logits_fn: Maps a batch to logits of shape (n, classes). It needs no gradient. One that
            was not trained under such noise keeps little.
        x, y: Inputs of shape (n, ...), and class indices of shape (n,).
        sigma: The noise's standard deviation, in the inputs' units.
        draws: Those that count, 1,000 by default. At the default confidence, 100, 1,000 and 10,000
            can prove at most 1.5, 2.5 and 3.2 sigma.
        confidence: The probability with which each radius must hold.
        progress: Called now and then with the work done and the total.

    Examples:
        >>> x, y = np.array([[9.0, 0.0], [0.0, 9.0]]), np.array([0, 0])
        >>> found = rj.smoothed_accuracy(jax.random.key(0), lambda x: x, x, y, sigma=0.5)
        >>> print(found.clean, found.radius.round(2))
        0.5 [1.23 0.  ]
    """
    inputs = in_jax_floats(check_data("x", x, least=1))
    labels = check_labels(y, len(inputs), least_classes=1)
    check_positive("sigma", sigma)
    check_count("draws", draws := DRAWS if draws is None else draws)
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and under 1, not {confidence!r}.")
    model = check_model("logits_fn", as_traced(with_finite_logits(logits_fn)), inputs)
    logits = in_batches(model, inputs[:1])
    check_logits(logits, labels, "logits_fn")
    radius, rows = np.zeros(len(inputs)), range(len(inputs))
    for row, found in enumerate(radii(key, model, inputs, labels, sigma, draws, rows, confidence)):
        radius[row] = found
        if progress:
            progress(row + 1, len(inputs))
    return SmoothedAccuracy(float((radius > 0).mean()), radius, confidence)


def radii(
    key: Array,
    model: Traced,
    x: np.ndarray,
    y: np.ndarray,
    sigma: float,
    draws: int,
    rows: Iterable[int],
    confidence: float = CONFIDENCE,
) -> Iterator[float]:
    """Of these rows. Each has noise of its own, whichever others are asked for."""
    model, size = placed(model), at_once(model, x, CHOOSING, most=max(draws, CHOOSING))
    for row in rows:
        answers = functools.partial(_answers, jax.random.fold_in(key, row), model, x[row], sigma)
        chosen = procedures.fitting(functools.partial(answers, 0, CHOOSING), min(size, CHOOSING))[0]
        right = 0
        if np.bincount(chosen).argmax() == y[row]:
            counted, size = procedures.fitting(functools.partial(answers, CHOOSING, draws), size)
            right = int((counted == y[row]).sum())
        yield _radius(sigma, right, draws, confidence)


def _radius(sigma: float, right: int, draws: int, confidence: float) -> float:
    floor = betaincinv(right, draws - right + 1, 1 - confidence) if right else 0
    return float(sigma * max(ndtri(floor), 0))


def largest(sigma: float, draws: int) -> float:
    """The radius of an example that every draw gets right."""
    return _radius(sigma, draws, draws, CONFIDENCE)


def _answers(
    key: Array, model: Traced, point: np.ndarray, sigma: float, first: int, count: int, size: int
) -> np.ndarray:
    """Each draw has a number, so that the size of a batch changes nothing."""
    starts = range(first, first + count, size)
    parts = [_noisy(key, model, point, sigma, np.arange(at, at + size)) for at in starts]
    found = np.concatenate(parts)[:count]
    if (found < 0).any():
        raise InputError(
            "logits_fn gives NaN under the noise, which is not clipped. Clip its input inside it."
        )
    return found


@across_devices("numbers")
def _noisy(key: Array, model: Traced, point: Array, sigma: Array, numbers: Array) -> Array:
    def drawn(number: Array) -> Array:
        noise = jax.random.normal(jax.random.fold_in(key, number), point.shape, point.dtype)
        return point + sigma * noise

    logits = model(jax.vmap(drawn)(numbers))
    return jnp.where(jnp.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))
