"""Users' models as pytrees: their arrays are traced and the rest is static."""

import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._checks import check_data
from ._demands import check_demands
from ._devices import across_devices, placed
from ._memory import fitting
from ._messages import InputError
from ._pixels import on_host
from ._replay import traced_once

Encode = Callable[[Array], Array]

STATIC = {"static": True}  # Marks a dataclass field that JAX does not trace.

BATCH = 256
FEW = 32  # A batch for a model that may be very large.
_REMEMBERED: "weakref.WeakKeyDictionary[Traced, dict[bytes, Any]]" = weakref.WeakKeyDictionary()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Traced:
    """A callable that can be passed to a jitted function."""

    arrays: list[Any] = dataclasses.field(repr=False)
    rebuild: Callable[[list[Any]], Callable[..., Any]] = dataclasses.field(metadata=STATIC)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.rebuild(self.arrays)(*args, **kwargs)
        except ValueError as error:
            if "from different trace level" not in str(error):
                raise
            raise InputError(
                "An NNX model that uses nnx.scan or the like cannot run inside a function that "
                "closes over it. Pass the NNX model itself, or jax.tree_util.Partial(f, model)."
            ) from None


@dataclasses.dataclass(frozen=True)
class _Skeleton:
    """A pytree without its arrays. Equal skeletons share compiled programs."""

    structure: Any
    leaves: tuple[Any, ...]

    def __call__(self, arrays: list[Any]) -> Callable[..., Any]:
        pairs = zip(arrays, self.leaves, strict=True)
        return self.structure.unflatten(leaf if array is None else array for array, leaf in pairs)


def as_traced(model: Callable[..., Any], pure: bool = False) -> Traced:
    """Splits a model for one public call.

    A bare function may read weights that have changed since the last call, so it gets a new
    identity and is traced afresh. A pytree of arrays compiles once for all its weights, and so
    does a `pure` one, which is known to read nothing else.
    """
    if isinstance(model, Traced):
        return model
    if not callable(model):
        hint = " Pass its .encode or .logits." if hasattr(model, "encode") else ""
        raise InputError(f"Expected a function of a batch, not {type(model).__name__}.{hint}")
    if hasattr(model, "apply") and getattr(model, "scope", True) is None:
        raise InputError(
            "A Linen module holds no weights. Pass jax.tree_util.Partial(module.apply, variables)."
        )
    leaves, structure = jax.tree.flatten(model)
    arrays = [
        leaf if isinstance(leaf, Array | np.ndarray | np.generic) else None for leaf in leaves
    ]
    rest = tuple(
        leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True)
    )
    skeleton = _Skeleton(structure, rest)
    if (pure or any(array is not None for array in arrays)) and _is_hashable(skeleton):
        return Traced(arrays, skeleton)
    return Traced(arrays, functools.partial(skeleton))


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


UNCHANGED = as_traced(
    jax.tree_util.Partial(jnp.asarray), pure=True
)  # The inputs as their own codes.


def jit_with_models(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """`jax.jit` that does not keep the single-use programs of bare functions in its cache."""
    shared = jax.jit(function, static_argnames=static)

    def call(*args: Any, **kwargs: Any) -> Any:
        models = [arg for arg in args if isinstance(arg, Traced)]
        if all(isinstance(model.rebuild, _Skeleton) for model in models):
            return shared(*args, **kwargs)
        return jax.jit(functools.partial(function), static_argnames=static)(*args, **kwargs)

    return call


@across_devices("x", exact=True)
def _apply(model: Traced, x: Array) -> Array:
    return traced_once(model, x)


def in_batches(model: Traced, x: Array | np.ndarray) -> np.ndarray:
    """The model's outputs for a whole data set, padding the last batch to compile only once."""
    if (known := _REMEMBERED.get(model)) is None:
        return _computed(model, on_host(x), min(BATCH, len(x)))
    host = on_host(x)
    digests = _digests(host)
    if new := {digest: i for i, digest in enumerate(digests) if digest not in known}:
        known.update(zip(new, _computed(model, host[[*new.values()]], FEW), strict=True))
    return np.stack([known[digest] for digest in digests])


def _computed(model: Traced, x: np.ndarray, size: int) -> np.ndarray:
    model = placed(model)

    def outputs(size: int) -> np.ndarray:
        batches = (x[np.arange(i, i + size) % len(x)] for i in range(0, len(x), size))
        return np.concatenate([np.asarray(_apply(model, batch)) for batch in batches])[: len(x)]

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


def in_chunks(function: Callable[..., Array], size: int, *arrays: Array) -> Array:
    """`function(*arrays)`, from calls on exactly `size` examples."""
    count = arrays[0].shape[0]
    chunks = (count + size - 1) // size

    def stacked(x: Array) -> Array:
        if count % size != 0:
            x = jnp.take(x, jnp.arange(chunks * size), axis=0, mode="clip")
        return x.reshape(chunks, size, *x.shape[1:])

    found = lax.map(lambda some: function(*some), [*map(stacked, arrays)])
    return lax.slice_in_dim(found.reshape(chunks * size, *found.shape[2:]), 0, count)


def _accepts(model: Traced, x: np.ndarray) -> bool:
    try:
        jax.eval_shape(model, x)
    except Exception:
        return False
    return True


def _rounding(dtype: Any) -> float:
    return max(2 * float(jnp.finfo(dtype).eps), 1e-5) if jnp.issubdtype(dtype, jnp.floating) else 0


def check_model(name: str, model: Callable[..., Any], x: np.ndarray) -> Traced:
    """Returns the model, having checked that it is finite and treats each example alone."""
    traced = as_traced(model)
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
        if not _accepts(traced, batch[0]):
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
        if not (np.abs(alone - together[i]) <= tolerance).all():
            raise InputError(
                f"{name} gives an example different outputs in different batches, as a model in "
                "training mode does (batch normalisation, dropout). Put it in evaluation mode: "
                "train=False in Linen, model.eval() in NNX."
            )
    return traced
