"""Running a model on a whole data set, and checking that it is fit for that."""

import hashlib
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import check_data
from .._core.callables import Traced, as_traced
from .._core.demands import check_demands
from .._core.messages import InputError
from .._core.pixels import on_host
from .._core.replay import traced_once
from .._core.stochastic import NeedsKey, one_draw
from .devices import across_devices, placed
from .procedures import fitting
from .sizes import at_once, covering

BATCH = 256
FEW = 32  # A batch for a model that may be very large.
_REMEMBERED: "weakref.WeakKeyDictionary[Traced, dict[bytes, Any]]" = weakref.WeakKeyDictionary()


@across_devices("x", exact=True)
def _apply(model: Traced, x: Array) -> Array:
    return traced_once(model, x)


def in_batches(model: Traced, x: Array | np.ndarray) -> np.ndarray:
    """The model's outputs for a whole data set, padding the last batch to compile only once."""
    if (known := _REMEMBERED.get(model)) is None:
        return computed(model, on_host(x), min(BATCH, len(x)))
    host = on_host(x)
    digests = _digests(host)
    if new := {digest: i for i, digest in enumerate(digests) if digest not in known}:
        known.update(zip(new, computed(model, host[[*new.values()]], FEW), strict=True))
    return np.stack([known[digest] for digest in digests])


def full_batches(count: int, size: int) -> list[np.ndarray]:
    """The rows of each batch. The last wraps round, so that all share one compiled program."""
    return [np.arange(start, start + size) % count for start in range(0, count, size)]


def computed(model: Traced, x: np.ndarray, size: int) -> np.ndarray:
    """In batches of this size, or on an accelerator of one that suits its memory."""
    if len(x) > size:
        size = covering(len(x), size, at_once(model, x, size))
    model = placed(model)

    def outputs(size: int) -> np.ndarray:
        found: list[Any] = []
        for rows in full_batches(len(x), size):
            found.append(_apply(model, x[rows]))
            if len(found) > 1:  # The device already has its next batch.
                found[-2] = np.asarray(found[-2])
        return np.concatenate(found)[: len(x)]

    return fitting(outputs, size)[0]


def _digests(x: np.ndarray) -> list[bytes]:
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in x]


def remember(model: Traced, x: np.ndarray | None = None, outputs: Any = None) -> Traced:
    """For a checked and costly model: it is not checked again, nor run twice on one input.

    `outputs` are those for `x`, if they are known already.
    """
    known = _REMEMBERED.setdefault(model, {})
    if x is not None:
        known.update(zip(_digests(x), outputs, strict=True))
    return model


def accepts(model: Traced, x: np.ndarray) -> bool:
    try:
        jax.eval_shape(model, x)
    except Exception:
        return False
    return True


def _rounding(dtype: Any) -> float:
    return max(2 * float(jnp.finfo(dtype).eps), 1e-5) if jnp.issubdtype(dtype, jnp.floating) else 0


def check_model(
    name: str, model: Callable[..., Any], x: np.ndarray, random: bool = False
) -> Traced:
    """Returns the model, having checked that it is finite and treats each example alone.

    Of a `random` one, it checks and returns one draw.
    """
    traced = one_draw(model) if random else as_traced(model)
    if traced in _REMEMBERED:
        return traced
    batch = x[:BATCH]
    try:
        output, size = fitting(lambda n: jax.block_until_ready(_apply(traced, x[:n])), len(batch))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"{name} reads its input's values outside JAX, so it cannot be attacked. Write it as "
            "differentiable JAX code, with jax.numpy for NumPy and jnp.where for if."
        ) from error
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        if "AbstractMesh" in str(error):
            raise InputError(
                f"{name} reads arrays on a mesh of your own, which cannot be moved from inside a "
                "function. Pass them with it, as jax.tree_util.Partial(apply, weights)."
            ) from error
        if not accepts(traced, batch[0]):
            raise
        raise InputError(
            f"{name} takes one example, not a batch. Wrap it in jax.vmap, or an Equinox model in "
            "equinox.filter_vmap."
        ) from error
    batch = x[:size]
    if not isinstance(output, Array) or output.shape[:1] != batch.shape[:1]:
        raise InputError(
            f"{name} must return one array with a row for each example. For {len(batch)} "
            f"examples it returned {jax.tree.map(jnp.shape, output)}."
        )
    check_demands(traced, x, size)
    together = check_data(f"The output of {name}", output).astype(np.float64)
    # Each output has its own scale, or a large one would hide the others. Rounding needs room.
    sizes, rounding = np.abs(together).max(axis=0), _rounding(output.dtype)
    tolerance = 1e-3 * np.ptp(together, axis=0) + rounding * (sizes + np.median(sizes))
    for i in (0, len(batch) - 1):
        alone = np.asarray(_apply(traced, batch[[i] * len(batch)]), np.float64)
        if not (np.abs((alone[i] if random else alone) - together[i]) <= tolerance).all():
            raise InputError(
                f"{name} gives an example different outputs in different batches, as a model in "
                "training mode does (batch normalisation, dropout). Put it in evaluation mode: "
                "train=False in Linen, model.eval() in NNX or PyTorch. If it is random on purpose, "
                "use rj.Stochastic, or from_torch's stochastic=True."
            )
    return traced


def check_with_draws(name: str, model: Callable[..., Any], x: np.ndarray) -> tuple[Traced, int]:
    """`check_model` for one that may be random, and the keys for each of its gradients, or 0."""
    try:
        return check_model(name, model, x), 0
    except NeedsKey as error:
        return check_model(name, model, x, random=True), error.draws
