"""Users' models as pytrees: their arrays are traced and the rest is static."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .messages import InputError

Encode = Callable[[Array], Array]

STATIC = {"static": True}  # Marks a dataclass field that JAX does not trace.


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


def is_torch(model: Any) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)


def refuse_unwrapped(model: Any) -> None:
    if is_torch(model):
        raise InputError(
            "Wrap a PyTorch module first, as rj.from_torch(module), with channels_first=True if it "
            "takes images."
        )


def as_traced(model: Callable[..., Any], pure: bool = False) -> Traced:
    """Splits a model for one public call.

    A bare function may read weights that have changed since the last call, so it gets a new
    identity and is traced afresh. A pytree of arrays compiles once for all its weights, and so
    does a `pure` one, which is known to read nothing else.
    """
    if isinstance(model, Traced):
        return model
    refuse_unwrapped(model)
    if not callable(model):
        hint = " Pass its .encode or .logits." if hasattr(model, "encode") else ""
        raise InputError(f"Expected a function of a batch, not {type(model).__name__}.{hint}")
    if hasattr(model, "apply") and getattr(model, "scope", True) is None:
        raise InputError(
            "A Linen module holds no weights. Pass jax.tree_util.Partial(module.apply, variables)."
        )
    leaves, structure = jax.tree.flatten(model)
    kinds = Array | np.ndarray | np.generic
    arrays = [leaf if isinstance(leaf, kinds) else None for leaf in leaves]
    rest = tuple(None if isinstance(leaf, kinds) else leaf for leaf in leaves)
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


# The inputs as their own codes.
UNCHANGED = as_traced(jax.tree_util.Partial(jnp.asarray), pure=True)


def jit_with_models(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """`jax.jit` that does not keep the single-use programs of bare functions in its cache."""
    shared = jax.jit(function, static_argnames=static)

    def call(*args: Any, **kwargs: Any) -> Any:
        models = [arg for arg in args if isinstance(arg, Traced)]
        if all(isinstance(model.rebuild, _Skeleton) for model in models):
            return shared(*args, **kwargs)
        return jax.jit(functools.partial(function), static_argnames=static)(*args, **kwargs)

    return call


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
