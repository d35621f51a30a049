"""Training a model that has weights already, whichever library made it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend.batches import FEW, check_model, in_batches
from .._core.arrays import agree
from .._core.callables import Encode, as_traced, refuse_unwrapped
from .._core.messages import InputError
from .._core.stochastic import Stochastic
from .._pytorch.model import TorchModel, TorchNetwork, variables_of
from .modules import Bound, Variables


class Adopted(nn.Module):
    """A pytree model as a Linen module. `places` has each leaf's collection and name, or None.

    A random key is kept as its numbers, in a collection named for its generator.
    """

    rebuild: Callable[[list[Any]], Encode]
    places: tuple[tuple[str, str] | None, ...]

    def __call__(self, x: Array, **options: Any) -> Array:
        return self.filled(self.variables)(x, **options)

    @nn.nowrap
    def filled(self, variables: Any) -> Encode:
        def leaf(kind: str, name: str) -> Array:
            value = variables[kind][name]
            plain = kind in ("params", "frozen")
            return value if plain else jax.random.wrap_key_data(value, impl=kind)

        return self.rebuild([place and leaf(*place) for place in self.places])


def has_weights(encoder: Any) -> bool:
    """Whether it is a model, and not a Linen module that waits for its variables."""
    return callable(encoder) and not (isinstance(encoder, nn.Module) and encoder.scope is None)


def adopt(model: Any, x: np.ndarray | None) -> Bound:
    """The model as a module with variables. Only those under "params" are trained."""
    refuse_unwrapped(model)
    if isinstance(model, Stochastic):
        raise InputError("A random model cannot be trained. Pass it in evaluation mode.")
    if isinstance(model, nn.Module):
        model = Bound(*model.unbind())  # type: ignore[arg-type]
    model = getattr(model, "unchecked", model)
    if not getattr(model, "trainable", True):
        raise InputError(
            "A stored program cannot be trained. Open it with rj.load(folder, like=model), and "
            "start from that result's encode."
        )
    if isinstance(model, TorchModel):
        model = _of_a_module(model, x)
    elif not isinstance(model, Bound):
        model = _wrapped(model)
    if not jax.tree.leaves(model.variables.get("params")):
        raise InputError(
            "encoder has no weights that JAX can see, as a bare function has none. Pass a Linen "
            "module, an NNX, Equinox, pretrained or from_torch model, or Partial(apply, weights)."
        )
    if x is not None:
        check_model("encoder", model, x[:FEW])
    return model


def with_weights(model: Bound, variables: Variables) -> Encode:
    """A model of the kind that was adopted."""
    if isinstance(model.module, Adopted | TorchNetwork):
        return model.module.filled(variables)
    return dataclasses.replace(model, variables=variables).folded()


def _of_a_module(model: TorchModel, x: np.ndarray | None) -> Bound:
    """A copy of it, which is compared with the original on `x`."""
    host = model.host.copy()
    if x is None:
        return Bound(TorchNetwork(host), variables_of(host))
    theirs = check_model("encoder", model, x[:FEW])
    ours = as_traced(TorchModel(host))
    if not agree(in_batches(theirs, x[:FEW]), in_batches(ours, x[:FEW]), 1e-3):
        raise InputError(
            "A copy of the module gives other outputs than the module. Keep all that it reads and "
            "writes in its own attributes, and none of it in global variables."
        )
    return Bound(TorchNetwork(host), variables_of(host))


def _wrapped(model: Any) -> Bound:
    traced = as_traced(model)
    places: list[tuple[str, str] | None] = []
    variables: Variables = {"params": {}, "frozen": {}}
    paths = [path for path, _ in jax.tree.leaves_with_path(model)]
    flags = zip(paths, traced.arrays, _trainable(model), strict=True)
    for number, (path, array, trainable) in enumerate(flags):
        if array is None:
            places.append(None)
            continue
        kind = "params" if trainable and jnp.issubdtype(array.dtype, jnp.floating) else "frozen"
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            kind, array = str(jax.random.key_impl(array)), jax.random.key_data(array)
        dotted = jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")
        name = f"{number}:{dotted}"
        # Half precision would round a step's small changes away.
        wide = jnp.promote_types(array.dtype, jnp.float32) if kind == "params" else None
        variables.setdefault(kind, {})[name] = jnp.asarray(array, wide)
        places.append((kind, name))
    return Bound(Adopted(traced.rebuild, tuple(places)), variables)


def _trainable(tree: Any) -> list[bool]:
    """For each leaf. Running statistics and the like are told by each library's own marks."""

    def kinds(node: Any) -> set[str]:
        return {f"{kind.__module__.split('.')[0]}.{kind.__name__}" for kind in type(node).__mro__}

    def collections(node: Any) -> bool:
        keys = [*node.keys()] if "FrozenDict" in type(node).__name__ or type(node) is dict else []
        return "params" in keys and len(keys) > 1

    def marked(node: Any) -> bool:
        stateful = kinds(node) & {"flax.Variable", "equinox.State", "equinox.StateIndex"}
        return collections(node) or bool(stateful)

    found = []
    for node in jax.tree.leaves(tree, is_leaf=marked):
        if collections(node):
            found += [path[0].key == "params" for path, _ in jax.tree.leaves_with_path(node)]
        else:
            found += [not marked(node) or "flax.Param" in kinds(node)] * len(jax.tree.leaves(node))
    return found
