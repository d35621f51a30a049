"""Any PyTorch module as a JAX function."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._callables import Encode
from .._foreign import differentiable, on_the_host
from .._messages import InputError, needs


def is_torch(model: Any) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)


def from_torch(module: Any, *, channels_first: bool = False) -> Encode:
    """Wraps a `torch.nn.Module` for attacks, estimates and heads. It needs the `torch` extra.

    The module runs in PyTorch, on its own device and in its own precision, and is never changed.
    JAX sees its outputs and input gradients but not its weights, so it cannot be trained here.

    Args:
        module: In evaluation mode. It takes a batch, and returns one tensor.
        channels_first: Whether to pass images (n, height, width, channels) on as (n, channels,
            height, width). By default the module gets the very array that the function does.

    Examples:
        >>> import torch
        >>> model = rj.from_torch(torch.nn.Linear(3, 2).eval())
        >>> print(jax.grad(lambda x: model(x).sum())(jnp.ones((4, 3))).shape)
        (4, 3)
    """
    if not is_torch(module):
        raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    host = _Host(module, channels_first)

    def forward(x: Array, keep: bool = False) -> Array:
        like = jax.ShapeDtypeStruct((x.shape[0], *host.shape(x.shape[1:])), x.dtype)
        return on_the_host(lambda x: host.forward(x, keep), like, x)

    def backward(x: Array, cotangent: Array) -> Array:
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return on_the_host(host.backward, like, x, cotangent)

    function = differentiable(forward, backward, lambda x: forward(x, keep=True))

    def model(x: Array) -> Array:
        host.check_mode()
        x = jnp.asarray(x)
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise InputError(f"The model takes floats, not {x.dtype}. Convert them.")
        return function(x.astype(jnp.promote_types(x.dtype, jnp.float32)))

    return model


class _Host:
    """The module, on NumPy arrays. A gradient reuses the graph of the pass just before it."""

    def __init__(self, module: Any, channels_first: bool) -> None:
        self.torch, self.module, self.channels_first = (
            needs("torch", "torch"),
            module,
            channels_first,
        )
        self._shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._last: Any = None
        self._lock = threading.Lock()
        self.check_mode()

    def check_mode(self) -> None:
        modal = ("Dropout", "DropPath", "BatchNorm", "StochasticDepth")
        for layer in self.module.modules():
            if layer.training and any(word in type(layer).__name__ for word in modal):
                raise InputError(
                    f"The module's {type(layer).__name__} is in training mode. Call module.eval()."
                )

    def shape(self, example: tuple[int, ...]) -> tuple[int, ...]:
        if example not in self._shapes:
            try:
                output = self.forward(np.full((2, *example), 0.5, np.float32), keep=False)
            except (RuntimeError, ValueError, IndexError) as error:
                if isinstance(error, InputError):
                    raise
                hint = (
                    " If it takes channels first, use rj.from_torch(module, channels_first=True)."
                )
                raise InputError(
                    f"The module failed on a batch of shape {(2, *example)}: "
                    f"{str(error).strip().splitlines()[0].rstrip('.')}."
                    f"{hint * (len(example) == 3 and not self.channels_first)}"
                ) from error
            if output.shape[:1] != (2,):
                raise InputError(
                    f"The module must return a row for each example, not {output.shape}."
                )
            self._shapes[example] = output.shape[1:]
        return self._shapes[example]

    def _run(self, x: np.ndarray, graph: bool) -> tuple[Any, Any]:
        torch, stored = self.torch, [*self.module.parameters(), *self.module.buffers()]
        like = next((each for each in stored if each.is_floating_point()), torch.from_numpy(x))
        given = torch.from_numpy(x).to(like.device).requires_grad_(graph)
        with torch.set_grad_enabled(graph):
            inputs = given.movedim(-1, 1).contiguous() if self.channels_first else given
            output = self.module(inputs.to(like.dtype, copy=True))  # It may work in place.
            if not torch.is_tensor(output) or not output.is_floating_point():
                raise InputError(
                    f"The module returns {type(output).__name__}, not one tensor of floats. Wrap "
                    "it in a module that picks one, such as .pooler_output or .logits."
                )
            return given, output.to(given.dtype)

    def forward(self, x: np.ndarray, keep: bool) -> np.ndarray:
        with self._lock:
            self._last = None
            given, output = self._run(x, keep)
            self._last = (x, given, output) if keep else None
            return output.detach().cpu().numpy().copy()

    def backward(self, x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        with self._lock:
            last, self._last = self._last, None
            given, output = last[1:] if last and np.array_equal(last[0], x) else self._run(x, True)
            if not output.requires_grad:  # The attacks then report masked gradients.
                return np.zeros_like(x)
            weights = self.torch.from_numpy(cotangent).to(output.device)
            (found,) = self.torch.autograd.grad(output, given, weights, materialize_grads=True)
            return found.cpu().numpy()
