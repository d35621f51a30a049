"""Calling PyTorch from inside a program, on arrays that stay on JAX's device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback

from .._backend.cpu import on_a_cpu
from .._backend.foreign import on_the_host
from .._core.messages import needs


def _shares_a_gpu(torch: Any) -> bool:
    return jax.default_backend() == "gpu" and jax.device_count() == 1 and torch.cuda.is_available()


def in_torch(function: Callable[..., Any], like: Any, *arrays: Any, borrowed: Any) -> Any:
    """`function(borrowed, *arrays)`, of tensors. `like` has the shapes of those that it returns.

    The `borrowed` are not copied, so it must not keep them.
    """
    torch = needs("torch", "torch")
    if not (on_a_cpu() or _shares_a_gpu(torch)):
        return on_the_host(
            functools.partial(_through_numpy, torch, function), like, borrowed, *arrays
        )

    @torch.inference_mode(False)
    def in_place(context: Any, outputs: Any, *buffers: Any) -> None:
        outputs, lent, *given = jax.tree.map(torch.from_dlpack, (outputs, *buffers))
        on_a_gpu = jax.tree.leaves(outputs)[0].is_cuda
        # The two libraries queue their work on different streams.
        if on_a_gpu:
            torch.cuda.ExternalStream(context.stream).synchronize()
        found = function(lent, *jax.tree.map(torch.clone, given))
        with torch.no_grad():
            for output, values in zip(*map(jax.tree.leaves, (outputs, found)), strict=True):
                output.copy_(torch.as_tensor(values))
        if on_a_gpu:
            torch.cuda.current_stream().synchronize()

    return buffer_callback(in_place, like, vmap_method="sequential")(borrowed, *arrays)


def _through_numpy(torch: Any, function: Callable[..., Any], *arrays: Any) -> Any:
    found = function(*jax.tree.map(torch.from_numpy, arrays))
    return jax.tree.map(lambda each: torch.as_tensor(each).detach().cpu().numpy().copy(), found)
