"""Any PyTorch module as a JAX model, and back."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.callables import STATIC, is_torch
from .._core.checks import check_switch
from .._core.messages import InputError
from .._core.stochastic import Stochastic
from . import modules, passes
from .host import Host, Weights

STATISTICS = "batch_stats"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class TorchModel:
    """What `from_torch` returns, and what hardening that gives. Call it on a batch."""

    host: Host = dataclasses.field(repr=False, metadata=STATIC)

    def __call__(self, x: Any) -> Array:
        return passes.run(self.host, x)

    def to_torch(self) -> Any:
        """A copy of the module: of its class, on its device, and with this model's weights."""
        return self.host.copy().module

    def save_weights(self, file: str | os.PathLike[str]) -> None:
        """Writes a new safetensors file, for `module.load_state_dict(load_file(file))`."""
        if (path := Path(file).expanduser()).exists():
            raise InputError(f"{path} exists already. Delete it, or give another name.")
        modules.write_weights(self.host.module, path)


def from_torch(module: Any, *, channels_first: bool = False, stochastic: bool = False) -> Any:
    """Wraps a `torch.nn.Module`, to be attacked, hardened or bounded. It needs the `torch` extra.

    The module runs in PyTorch, on its own device and in its own type, and is never changed.
    Its float32 products are not rounded to TF32. `train_encoder` hardens a copy of it. Certificates
    bound its conversion to JAX, after comparing that with the module on your inputs.

    Args:
        module: In evaluation mode. It takes a batch, and returns one tensor.
        channels_first: Whether to pass images (n, height, width, channels) on as (n, channels,
            height, width). By default the module gets the very array that the function does.
        stochastic: Whether it is random on purpose. Its dropout may then be in training mode, and
            the result is a `Stochastic` whose key seeds PyTorch for that pass.

    Returns:
        A function of a batch. It has `to_torch()`, which gives a copy of the module, and
        `save_weights(file)`, which writes safetensors. So has the `encode` that hardening gives.

    Examples:
        >>> import torch
        >>> model = rj.from_torch(torch.nn.Linear(3, 2).eval())
        >>> print(jax.grad(lambda x: model(x).sum())(jnp.ones((4, 3))).shape)
        (4, 3)
    """
    if not is_torch(module):
        raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    check_switch("channels_first", channels_first)
    host = Host(module, channels_first, stochastic=check_switch("stochastic", stochastic))
    if stochastic:
        return Stochastic(lambda key, x: passes.run(host, x, key=key))
    return TorchModel(host)


def host_of(network: nn.Module) -> Host | None:
    """What runs this Linen module, if PyTorch does."""
    host = getattr(network, "host", None)
    return host if isinstance(host, Host) else None


def _collections(host: Host) -> dict[str, Weights]:
    return {"params": host.trained} | ({STATISTICS: host.statistics} if host.statistics else {})


def _stored(name: str) -> str:
    """A slash would split a name in a checkpoint."""
    return name.replace("/", "|")


def variables_of(host: Host) -> dict[str, Any]:
    """Its weights and statistics as Flax variables."""
    return {
        kind: {_stored(name): jnp.asarray(modules.as_array(each)) for name, each in own.items()}
        for kind, own in _collections(host).items()
    }


def weights_in(variables: Any, host: Host) -> Weights:
    found = _collections(host).items()
    return {name: variables[kind][_stored(name)] for kind, own in found for name in own}


def applied(network: Any, x: Array, by_batch: bool, for_logits: bool = False) -> Array:
    """The call of a Linen module that has a host."""
    weights = weights_in(network.variables, network.host)
    if not by_batch:
        return passes.run(network.host, x, weights, for_logits=for_logits)
    output, statistics = passes.by_batch(network.host, x, weights)
    for name, value in statistics.items():
        network.put_variable(STATISTICS, _stored(name), jax.lax.stop_gradient(value))
    return output


def normalisations(network: Any, variables: Any, x: np.ndarray) -> list[Any]:
    """For each batch normalisation: its variables' paths, its epsilon, and its moments on `x`."""
    host, found = network.host, []
    owners = _collections(host).items()
    paths = {each: (kind, _stored(name)) for kind, own in owners for name, each in own.items()}
    weights = jax.tree.map(np.array, weights_in(variables, host))
    for layer, moments in host.moments(x, weights).items():
        tensors = layer.weight, layer.bias, layer.running_mean, layer.running_var
        found.append(([paths[each] for each in tensors], layer.eps, *moments))
    return found


def filled(host: Host, variables: Any) -> Host:
    """A copy with these variables for its weights."""
    return host.copy(jax.tree.map(np.array, weights_in(variables, host)))


class TorchNetwork(nn.Module):
    """A copy of a module, as a Linen module whose parameters are its weights."""

    host: Host

    def __call__(self, x: Array, by_batch: bool = False) -> Array:
        return applied(self, x, by_batch)

    @nn.nowrap
    def filled(self, variables: Any) -> TorchModel:
        return TorchModel(filled(self.host, variables))
