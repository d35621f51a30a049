"""The "model" of run.json: what it takes to rebuild a model, beside its weights."""

import dataclasses
import pkgutil
from pathlib import Path
from typing import Any

import flax.linen as nn

from .._core.messages import InputError
from .._data.dataset import Dataset
from .._pytorch.model import host_of
from .._training import objectives
from ..nets._catalog import CATALOG, name_of
from ..nets._standardised import Standardised, standardised

PROGRAM = "program"  # The network's name where it is stored as one.
RAW = "raw"  # In place of an encoder: the linear model of a table's columns.


def weights_path(folder: Path, encoder: str) -> Path:
    return folder / f"{encoder}.npz"


def _stored_name(module: nn.Module) -> str | None:
    """Its name in the catalog, or FILE:CLASS if a built-in objective's file defines it."""
    package, _, file = type(module).__module__.rpartition(".")
    if package == objectives.__name__:
        return f"{file}:{type(module).__name__}"
    return name_of(module)


def _kind(name: str) -> type[nn.Module]:
    if name in CATALOG:
        return CATALOG[name].kind
    # A folder must not be able to have any other code imported or called.
    file, _, own = name.partition(":")
    if any(place.startswith(f"{file}:") for place in objectives.OBJECTIVES.values()):
        kind = getattr(pkgutil.resolve_name(f"{objectives.__name__}.{file}"), own, None)
        if isinstance(kind, type) and issubclass(kind, nn.Module):
            return kind
    raise InputError(f"There is no network {name!r} in this version. Upgrade robust-jax.")


def describe(module: nn.Module) -> dict[str, Any]:
    """What `build` needs. Every size is spelled out, so that it outlives the defaults."""
    if isinstance(module, Standardised):
        scaling = {"mean": module.mean, "gain": module.gain}
        return {**describe(module.network), "scaling": scaling}
    if (name := _stored_name(module)) is None:
        raise InputError(
            f"A run folder holds no code, so it can store only the networks of rj.nets, and not "
            f"{type(module).__name__}. Save the result's .variables yourself, with Orbax or "
            "flax.serialization."
        )
    fields = (field.name for field in dataclasses.fields(module))
    sizes = {n: getattr(module, n) for n in fields if n not in ("parent", "name", "lowering")}
    return {"network": name, "sizes": sizes}


def build(description: dict[str, Any]) -> nn.Module:
    network = _kind(description["network"])(**sizes_of(description))
    return standardised(network, description.get("scaling"))


def sizes_of(description: dict[str, Any]) -> dict[str, Any]:
    return {field: _hashable(value) for field, value in description["sizes"].items()}


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def describe_model(
    encoder: nn.Module,
    heads: dict[str, nn.Module],
    shape: tuple[int, ...],
    data: Dataset | None,
    any_network: bool = False,
) -> dict[str, Any]:
    """With `any_network`, one that has no name is to be stored as a program."""
    foreign = any_network and not _stored_name(getattr(encoder, "network", encoder))
    model: dict[str, Any] = {"network": PROGRAM, "sizes": {}} if foreign else describe(encoder)
    if host := host_of(encoder):
        own = {
            name: getattr(encoder, name) for name in ("size", "framing") if hasattr(encoder, name)
        }
        model["torch"] = {"channels_first": host.channels_first, "sizes": own}
    model["heads"] = {name: describe(head) for name, head in heads.items()}
    classes = max((head.classes for head in heads.values()), default=0)
    model |= {"input_shape": shape, "classes": classes}
    if data is None:
        return model | {"pixels": None}
    known = "columns", "pixels", "labels", "schema", "fixed", "white", "resized"
    return model | {name: getattr(data, name) for name in known}
