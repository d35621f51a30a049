"""Calling any Linen module, with or without a `train` flag and batch statistics."""

import dataclasses
import functools
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from .._backend import compiling
from .._backend.cpu import ROUNDED, on_a_cpu
from .._core.callables import STATIC
from .._core.messages import InputError
from .._pytorch.host import MOMENTUM
from .._pytorch.model import STATISTICS, host_of
from ..nets._catalog import entry
from ..nets._conv import HalvingConv
from ..nets._standardised import mode

Variables = dict[str, Any]

_LAYERS = nn.Dense, nn.DenseGeneral, nn.Conv, HalvingConv, nn.BatchNorm


def check_module(name: str, module: Any) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} must be an instance of a Flax Linen module, not {module!r}.")
    try:
        hash(module)
    except TypeError:
        raise InputError(
            f"{name} has an attribute that cannot be hashed. Use tuples in place of lists."
        ) from None
    return module


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Bound:
    """A module with its variables. Calls run in evaluation mode and change nothing.

    With `bfloat16` its layers compute in that, and its output is float32 again.
    """

    module: nn.Module = dataclasses.field(metadata=STATIC)
    variables: Variables = dataclasses.field(repr=False)
    bfloat16: bool = dataclasses.field(default=False, metadata=STATIC)

    def __call__(self, *inputs: Array, **options: Any) -> Any:
        return self._apply(*inputs, **mode(self.module, False), **options)

    def training(self, key: Array, *inputs: Array) -> tuple[Array, Variables]:
        """The output in training mode, and the updated variables other than parameters."""
        mutable = [name for name in self.variables if name != "params"]
        flags = mode(self.module, True)
        output, state = self._apply(*inputs, **flags, mutable=mutable, rngs={"dropout": key})
        return output, dict(state)

    def by_batch(self, x: Array) -> tuple[Array, Variables]:
        """As `training`, but only batch normalisation leaves evaluation mode."""
        flags = {"by_batch": True} if host_of(self.module) else mode(self.module, False)
        with nn.intercept_methods(_by_batch):
            output, state = self._apply(x, **flags, mutable=[STATISTICS])
        return output, dict(state)

    def trained_on(self, shape: tuple[int, ...]) -> Self:
        """As it should be after training on examples of this shape, apart from its weights."""
        return self

    def folded(self) -> "Bound":
        """The same function, with the paper's networks' batch normalisation in their weights."""
        if "batch_stats" not in self.variables or not entry(self.module).folds:
            return self
        params = _fold(self.variables["params"], self.variables["batch_stats"])
        return Bound(self.module.clone(batch_norm=False), {"params": params}, self.bfloat16)

    def _apply(self, *inputs: Array, **options: Any) -> Any:
        if not self.bfloat16:
            return self.module.apply(self.variables, *inputs, **options)
        with nn.intercept_methods(_in_bfloat16):
            found = self.module.apply(self.variables, *inputs, **options)
        return jax.tree.map(
            lambda a: a.astype(jnp.float32) if a.dtype == jnp.bfloat16 else a, found
        )


def follows_the_batch(context: Any) -> bool:
    """Whether this is the call of a batch normalisation that can make up for new statistics."""
    layer, called = context.module, context.method_name == "__call__"
    return called and isinstance(layer, nn.BatchNorm) and layer.use_scale and layer.use_bias


def _by_batch(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
    if not follows_the_batch(context):
        return call(*args, **kwargs)
    layer = context.module
    object.__setattr__(layer, "use_running_average", None)  # The layer is this call's own copy.
    object.__setattr__(layer, "momentum", 1 - MOMENTUM)
    return call(*args[:1], **kwargs | {"use_running_average": False})


def _in_bfloat16(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """Sets each layer's own dtype, so that whatever scales the inputs first keeps its precision."""
    layer = context.module
    if on_a_cpu():
        # Only products are faster there. Anything else in bfloat16 is several times slower.
        if isinstance(layer, nn.Dense | nn.DenseGeneral | HalvingConv):
            with jax.default_matmul_precision(ROUNDED.name):
                return call(*args, **kwargs)
    elif isinstance(layer, _LAYERS) and layer.dtype is None:
        object.__setattr__(layer, "dtype", jnp.bfloat16)  # The layer is this call's own copy.
    return call(*args, **kwargs)


def _fold(params: Variables, statistics: Variables) -> Variables:
    """Merges each NAME_norm into the layer NAME before it."""
    params = dict(params)
    for name, inner in statistics.items():
        if not name.endswith("_norm"):
            params[name] = _fold(params[name], inner)
            continue
        norm, layer = params.pop(name), params[name.removesuffix("_norm")]
        gain = norm["scale"] * jax.lax.rsqrt(inner["var"] + nn.BatchNorm.epsilon)
        params[name.removesuffix("_norm")] = {
            "kernel": layer["kernel"] * jnp.broadcast_to(gain, layer["kernel"].shape),
            "bias": (layer["bias"] - inner["mean"]) * gain + norm["bias"],
        }
    return params


def bind(module: nn.Module, params: Variables, state: Variables, bfloat16: bool = False) -> Bound:
    return Bound(module, {"params": params, **state}, bfloat16)


def initialise(key: Array, module: nn.Module, *inputs: Any) -> tuple[Variables, Variables]:
    """The parameters, and the other variables."""
    return _initialiser()(key, module, *inputs)


@functools.cache
def _initialiser() -> Any:
    def initialised(key: Array, module: nn.Module, *inputs: Any) -> tuple[Variables, Variables]:
        state = dict(module.init(key, *inputs, **mode(module, False)))
        return state.pop("params", {}), state

    # This runs once, and optimising its random-number code takes seconds.
    options = compiling.quick() | {"xla_backend_optimization_level": 0}
    return jax.jit(initialised, static_argnums=1, compiler_options=options)
