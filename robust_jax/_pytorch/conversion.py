"""A module in plain JAX, for bounds and stored programs.

torch.export records its operations, and torchax has each of them in JAX. Nothing may rely on the
result before `check_conversion` has compared it with the module.
"""

import contextlib
import functools
import io
import logging
import os
import warnings
import weakref
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array

from .._backend.converted import Unconvertible, placed_in
from .._backend.foreign import on_the_host
from .._core.messages import needs
from . import modules
from .host import Host, Shape, Weights

_EXPORTED: "weakref.WeakKeyDictionary[Host, dict[Any, Any]]" = weakref.WeakKeyDictionary()


@functools.cache
def _torchax() -> Any:
    """Imported without its effects on the user's process.

    It would make "jax" PyTorch's accelerator in place of CUDA, which breaks pinned memory and
    fork_rng, and would turn attention's fast path off and a TPU's telemetry on.
    """
    torch = needs("torch", "torch")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(mock.patch.object(torch.utils, "rename_privateuse1_backend"))
        stack.enter_context(mock.patch.object(torch, "_register_device_module"))
        stack.enter_context(mock.patch.object(torch.backends.mha, "set_fastpath_enabled"))
        torchax = needs("torchax", "torch")
        needs("torchax.export", "torch")
        needs("torchax.ops.jaten", "torch")
    return torchax


def converted(host: Host, x: Array, weights: Weights | None, for_logits: bool) -> Array:
    """Without `weights`, it reads the module's whenever it runs, so that none can be stale."""
    tensors = modules.tensors_of(host.module)
    if narrow := {t.dtype for t in tensors.values() if t.is_floating_point() and t.itemsize < 4}:
        raise Unconvertible(f"it computes in {narrow.pop()}, and needs module.float()")
    known = _EXPORTED.setdefault(host, {})
    name = x.shape[1:], for_logits, str(host.module)
    if name not in known:
        known[name] = _exported(host, x.shape[1:], for_logits)
    program = known[name]

    if weights is None:
        floats = {name: each for name, each in tensors.items() if each.is_floating_point()}
        like = {name: jax.ShapeDtypeStruct(t.shape, jnp.float32) for name, t in floats.items()}
        weights = on_the_host(lambda: jax.tree.map(modules.as_array, floats), like)
    ours = {id(tensors[name]): value for name, value in weights.items()}
    aliases = dict(host.module.named_parameters(remove_duplicate=False))
    aliases |= dict(host.module.named_buffers(remove_duplicate=False))

    def value(spec: Any) -> Array:
        if spec.target is None:
            return x
        tensor = aliases.get(spec.target.removeprefix("module."))
        if id(tensor) in ours:
            return ours[id(tensor)]
        tensor = program.constants[spec.target] if tensor is None else tensor
        return jnp.asarray(modules.as_array(tensor))

    outputs = _interpreted(program, [*map(value, program.graph_signature.input_specs)])
    return outputs[-1].astype(x.dtype)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch prints whole graphs when it gives up, and we say why in a line."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _exported(host: Host, example: Shape, for_logits: bool) -> Any:
    torch, table = host.torch, _torchax().decompositions.DECOMPOSITIONS

    class Called(torch.nn.Module):  # type: ignore[name-defined]
        def forward(self, x: Any) -> Any:
            return host.output(self.module, x, for_logits)

    called = Called()
    called.module = host.copy().module.to("cpu", torch.float32)
    x, any_batch = torch.full((2, *example), 0.5), ({0: torch.export.Dim.DYNAMIC},)
    try:
        with _quietly(), torch.inference_mode(False):
            program = torch.export.export(called, (x,), dynamic_shapes=any_batch, strict=False)
            return program.run_decompositions().run_decompositions(table)
    except Exception as error:
        if "DataDependent" in type(error).__name__:
            raise Unconvertible("its Python code branches on the values of a tensor") from error
        raise Unconvertible(f"torch.export fails on it: {modules.first_line(error)}") from error


def _place(node: Any) -> str:
    """Such as "aten.argmax in the layer head.pool (Pool)"."""
    path, kind = [*node.meta.get("nn_module_stack", {}).values(), ("", "")][-2:][0]
    path, operation = (
        path.removeprefix("module").lstrip("."),
        ".".join(str(node.target).split(".")[:2]),
    )
    where = f"the layer {path} ({str(kind).rpartition('.')[2]})" if path else "the module's forward"
    return f"{operation} in {where}"


def _interpreted(program: Any, arguments: list[Array]) -> list[Array]:
    class Interpreter(_torchax().export.JaxInterpreter):  # type: ignore[misc]
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            # Some of torchax's operations change their lists, which the graph's forbid.
            args = tuple([*each] if isinstance(each, list) else each for each in args)
            return super().call_function(target, args, kwargs)

        def run_node(self, node: Any) -> Any:
            try:
                with placed_in(_place(node)), jax.numpy_rank_promotion("allow"):
                    return super().run_node(node)
            except Exception as error:
                raise Unconvertible(f"torchax cannot run {_place(node)}") from error

    interpreter = Interpreter(program.graph_module)
    interpreter.extra_traceback = False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Explicitly requested dtype")  # Indices are 64 bits.
        return interpreter.run(*arguments, enable_io_processing=False)
