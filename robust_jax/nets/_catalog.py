"""The networks that have a name, which a flag can choose and a run folder can store."""

import dataclasses
import pkgutil
from typing import Any

import flax.linen as nn

from .._messages import InputError
from ._standardised import Standardised, standardised


@dataclasses.dataclass(frozen=True)
class Entry:
    """One line of the catalog.

    Attributes:
        place: The module's class, as FILE:NAME in this folder.
        fixed: The attributes that its name implies.
        width: The attribute that `width` sets, if it is convolutional, and `narrow` divides it.
        deep: Whether the paper trains it as a classifier by SGD.
        folds: Whether each NAME_norm follows the layer NAME, and can be merged into it.
    """

    place: str
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)
    width: str | None = None
    narrow: int = 1
    deep: bool = False
    folds: bool = False

    @property
    def kind(self) -> type[nn.Module]:
        return pkgutil.resolve_name(f"{__package__}.{self.place}")


ENCODERS = {
    "baseline-h": Entry("_encoders:Encoder", width="width", folds=True),
    "mlp": Entry("_encoders:MLPEncoder"),
    "interval": Entry("_interval:IntervalEncoder", folds=True),
    "linear": Entry("_linear:LinearEncoder"),
    "vgg-16": Entry("_deep:VGG16", width="width", deep=True),
    "resnet-18": Entry("_deep:ResNet", {"depth": 18}, width="width", deep=True),
    "resnet-50": Entry("_deep:ResNet", {"depth": 50}, width="width", deep=True),
    "densenet-121": Entry("_deep:DenseNet121", width="growth", narrow=2, deep=True),
}
CATALOG = {
    **ENCODERS,
    "published-resnet": Entry("_published_resnet:PublishedResNet"),
    "published-transformer": Entry("_published_transformer:PublishedTransformer"),
    "mlp-head": Entry("_heads:MLPHead"),
    "linear-head": Entry("_heads:LinearHead"),
    "dot-critic": Entry("_critics:DotCritic", folds=True),
    "local-critic": Entry("_critics:LocalCritic", folds=True),
}


def _name(module: nn.Module) -> str | None:
    for name, found in CATALOG.items():
        if type(module) is found.kind and found.fixed.items() <= vars(module).items():
            return name
    return None


def entry(module: nn.Module) -> Entry:
    """A network of the user's own gets one that claims nothing."""
    return CATALOG.get(_name(module) or "", Entry(""))


def describe(module: nn.Module) -> dict[str, Any]:
    """What `build` needs. Every size is spelled out, so that it outlives the defaults."""
    if isinstance(module, Standardised):
        scaling = {"mean": module.mean, "gain": module.gain}
        return {**describe(module.network), "scaling": scaling}
    if (name := _name(module)) is None:
        raise InputError(
            f"A run folder holds no code, so it can store only the networks of rj.nets, and not "
            f"{type(module).__name__}. Save the result's .variables yourself, with Orbax or "
            "flax.serialization."
        )
    fields = (field.name for field in dataclasses.fields(module))
    sizes = {n: getattr(module, n) for n in fields if n not in ("parent", "name", "lowering")}
    return {"network": name, "sizes": sizes}


def build(description: dict[str, Any]) -> nn.Module:
    if (name := description["network"]) not in CATALOG:
        raise InputError(f"There is no network {name!r} in this version. Upgrade robust-jax.")
    sizes = {field: _hashable(value) for field, value in description["sizes"].items()}
    return standardised(CATALOG[name].kind(**sizes), description.get("scaling"))


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
