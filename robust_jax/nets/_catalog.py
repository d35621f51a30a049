"""The networks that have a name, which a flag can choose and a run folder can store."""

import dataclasses
import pkgutil
from typing import Any

import flax.linen as nn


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

    def sized(self, width: int) -> nn.Module:
        sizes = {self.width: max(width // self.narrow, 1)} if self.width else {}
        return self.kind(**self.fixed, **sizes)


ENCODERS = {
    "baseline-h": Entry("_encoders:Encoder", width="width", folds=True),
    "mlp": Entry("_encoders:MLPEncoder"),
    "interval": Entry("_interval:IntervalEncoder", folds=True),
    "linear": Entry("_encoders:LinearEncoder"),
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


def name_of(module: nn.Module) -> str | None:
    for name, found in CATALOG.items():
        if type(module) is found.kind and found.fixed.items() <= vars(module).items():
            return name
    return None


def entry(module: nn.Module) -> Entry:
    """A network of the user's own gets one that claims nothing."""
    return CATALOG.get(name_of(module) or "", Entry(""))
