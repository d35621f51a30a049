"""Calling any Linen module, with or without a `train` flag and batch statistics."""

import dataclasses
import functools
import inspect
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from .._callables import STATIC

Variables = dict[str, Any]


def check_module(name: str, module: Any) -> None:
    if not isinstance(module, nn.Module):
        raise ValueError(f"{name} must be an instance of a Flax Linen module, not {module!r}.")
    try:
        hash(module)
    except TypeError:
        raise ValueError(
            f"{name} has an attribute that cannot be hashed. Use tuples in place of lists."
        ) from None


def _mode(module: nn.Module, train: bool) -> dict[str, Any]:
    return {"train": train} if "train" in inspect.signature(module.__call__).parameters else {}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Bound:
    """A module with its variables. Calls run in evaluation mode and change nothing."""

    module: nn.Module = dataclasses.field(metadata=STATIC)
    variables: Variables = dataclasses.field(repr=False)

    def __call__(self, *inputs: Array) -> Any:
        return self.module.apply(self.variables, *inputs, **_mode(self.module, False))

    def training(self, key: Array, *inputs: Array) -> tuple[Array, Variables]:
        """The output in training mode, and the updated variables other than parameters."""
        mutable = [name for name in self.variables if name != "params"]
        output, state = self.module.apply(
            self.variables,
            *inputs,
            **_mode(self.module, True),
            mutable=mutable,
            rngs={"dropout": key},
        )
        return output, dict(state)


def bind(module: nn.Module, params: Variables, state: Variables) -> Bound:
    return Bound(module, {"params": params, **state})


# This runs once, and optimising its random-number code takes seconds.
@functools.partial(
    jax.jit, static_argnums=1, compiler_options={"xla_backend_optimization_level": 0}
)
def initialise(key: Array, module: nn.Module, *inputs: Any) -> tuple[Variables, Variables]:
    """The parameters, and the other variables."""
    state = dict(module.init(key, *inputs, **_mode(module, False)))
    return state.pop("params"), state
