"""Checking, copying and saving a user's module."""

import copy
import types
from pathlib import Path
from typing import Any

import numpy as np

from .._core.messages import InputError, needs
from .._store.files import write_bytes

_RANDOM = "Dropout", "DropPath", "StochasticDepth"


def first_line(error: BaseException) -> str:
    """With the second too, if the first only introduces it."""
    lines = [*map(str.strip, str(error).strip().splitlines())] or [type(error).__name__]
    return " ".join(lines[: 1 + lines[0].endswith(":")])[:300].rstrip(".")


def check_mode(module: Any, stochastic: bool) -> None:
    for layer in module.modules():
        # TorchScript keeps a layer's name apart, and a subclass may have any.
        names = [getattr(layer, "original_name", "")]
        names += [kind.__name__ for kind in type(layer).__mro__]
        if not getattr(layer, "training", False):
            continue
        problem = f"The module's {names[0] or names[1]} is in training mode. Call module.eval()"
        if any("BatchNorm" in name for name in names):
            raise InputError(problem + ", and then train() on its random layers" * stochastic + ".")
        if not stochastic and any(word in name for word in _RANDOM for name in names):
            raise InputError(
                f"{problem}. If it is random on purpose, give rj.from_torch stochastic=True."
            )


def tensors_of(module: Any) -> dict[str, Any]:
    """Its parameters and buffers. One that is tied to another is there once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def as_array(tensor: Any) -> np.ndarray:
    """A copy on the host. Floats are float32, in which a step's small changes survive."""
    wide = tensor.detach().float() if tensor.is_floating_point() else tensor.detach()
    return np.array(wide.cpu().numpy(), order="C")


def copied(module: Any) -> Any:
    """A deep copy, whose hooks and lambdas refer to the copy and not to the original."""
    torch = needs("torch", "torch")
    # Weight normalisation and pruning keep a computed weight, which PyTorch refuses to copy.
    held = (each for layer in module.modules() for each in vars(layer).values())
    memo = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
    try:
        with torch.inference_mode(False):
            twin = copy.deepcopy(module, memo)
    except Exception as error:
        raise InputError(
            f"The module cannot be copied ({first_line(error)}). Remove whatever in it "
            "copy.deepcopy refuses, such as an open file or a stored activation."
        ) from error
    for layer in twin.modules():
        own = vars(layer)
        for holder in (own, own.get("_forward_hooks", {}), own.get("_forward_pre_hooks", {})):
            for name, value in holder.items():
                if isinstance(value, types.FunctionType) and value.__closure__:
                    holder[name] = _rebound(value, memo)
    return twin


def _rebound(function: Any, copies: dict[int, Any]) -> Any:
    """The function, with the copy of each object that it closes over."""
    values = (cell.cell_contents for cell in function.__closure__)
    cells = tuple(types.CellType(copies.get(id(value), value)) for value in values)
    made = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def write_weights(module: Any, path: Path) -> None:
    """A safetensors file with every key that `load_state_dict` asks for, so tied ones twice."""
    state, torch = module.state_dict(), needs("torch", "torch")
    plain = torch.contiguous_format
    own = {n: t.cpu().clone(memory_format=plain) for n, t in state.items() if torch.is_tensor(t)}
    write_bytes(path, needs("safetensors.torch", "torch").save(own, {"format": "pt"}))
