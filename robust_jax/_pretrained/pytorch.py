"""Any PyTorch module as a JAX function."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend.foreign import differentiable, on_the_host
from .._core.callables import Encode
from .._core.checks import check_switch
from .._core.messages import InputError, needs


def is_torch(model: Any) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)


def from_torch(module: Any, *, channels_first: bool = False) -> Encode:
    """Wraps a `torch.nn.Module` for attacks, estimates and heads. It needs the `torch` extra.

    The module runs in PyTorch, on its own device and in its own type, and is never changed.
    Its float32 products are not rounded to TF32.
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
    host = _Host(module, check_switch("channels_first", channels_first))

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


@contextlib.contextmanager
def _true_float32(torch: Any) -> Iterator[None]:
    """On a GPU PyTorch rounds a convolution's operands to 10 bits by default."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    try:
        name, exact, owners = "allow_tf32", False, [cudnn, matmul]
        before = [getattr(owner, name) for owner in owners]
    except RuntimeError:  # The user has set the newer flags, and the two kinds must not be mixed.
        name, exact, owners = "fp32_precision", "ieee", [cudnn.conv, cudnn.rnn, matmul]  # type: ignore[assignment]
        before = [getattr(owner, name) for owner in owners]
    changed = [(owner, old) for owner, old in zip(owners, before, strict=True) if old != exact]
    try:
        for owner, _ in changed:
            setattr(owner, name, exact)
        yield
    finally:
        for owner, old in changed:
            setattr(owner, name, old)


class _Host:
    """The module, on NumPy arrays. A gradient reuses the graph of the pass just before it."""

    def __init__(self, module: Any, channels_first: bool) -> None:
        self.torch = needs("torch", "torch")
        self.module, self.channels_first = module, channels_first
        self._shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._last: Any = None
        self._lock = threading.Lock()
        self.check_mode()

    def check_mode(self) -> None:
        modal = ("Dropout", "DropPath", "BatchNorm", "StochasticDepth")
        for layer in self.module.modules():
            # TorchScript keeps a layer's name apart, and a subclass may have any.
            names = [kind.__name__ for kind in type(layer).__mro__]
            names.insert(0, getattr(layer, "original_name", ""))
            if getattr(layer, "training", False) and any(w in n for w in modal for n in names):
                name = names[0] or names[1]
                raise InputError(f"The module's {name} is in training mode. Call module.eval().")

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Puts back what a pass wrote, as one that was traced in training mode does."""
        before = {name: each.clone() for name, each in self.module.named_buffers()}
        try:
            yield
        finally:
            now = dict(self.module.named_buffers())
            alike = [name for name in before if before[name].shape == now[name].shape]
            changed = [n for n in alike if not self.torch.allclose(before[n], now[n], 0, 0, True)]
            for name in changed:
                now[name].detach().copy_(before[name])
        if changed:
            raise InputError(
                f"The module changes {changed[0]} as it runs, as in training mode. Call "
                "module.eval(), and do so before any tracing."
            )

    def shape(self, example: tuple[int, ...]) -> tuple[int, ...]:
        if example not in self._shapes:
            try:
                with self._unchanged():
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
        with self._lock, _true_float32(self.torch):
            self._last = None
            given, output = self._run(x, keep)
            self._last = (x, given, output) if keep else None
            return output.detach().cpu().numpy().copy()

    def backward(self, x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        with self._lock, _true_float32(self.torch):
            last, self._last = self._last, None
            given, output = last[1:] if last and np.array_equal(last[0], x) else self._run(x, True)
            if not output.requires_grad:  # The attacks then report masked gradients.
                return np.zeros_like(x)
            weights = self.torch.from_numpy(cotangent).to(output.device)
            (found,) = self.torch.autograd.grad(output, given, weights, materialize_grads=True)
            return found.cpu().numpy()
