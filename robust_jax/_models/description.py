"""The "model" of run.json: what it takes to rebuild a model, beside its weights."""

from pathlib import Path
from typing import Any

import flax.linen as nn

from .._data.dataset import Dataset
from ..nets import LinearHead, MLPHead
from ..nets._catalog import build, describe, entry

HEADS = ("mlp", "linear", "mlp_standard", "linear_standard")

# The keys under which the earliest folders have these networks' sizes. They are still written.
_KEYS = {"baseline-h": "encoder", "mlp": "mlp_encoder"}


def weights_path(folder: Path, encoder: str) -> Path:
    return folder / f"{encoder}.npz"


def usual_heads(
    classes: int, hidden: int = MLPHead.hidden, theirs: bool = False
) -> dict[str, nn.Module]:
    """The four that the train command fits. `theirs` gives the MLP of Zhu et al.'s code."""
    mlp = MLPHead(classes, hidden, dropout=0.1 * theirs, batch_norm=theirs)
    return {name: mlp if "mlp" in name else LinearHead(classes) for name in HEADS if classes}


def describe_model(
    encoder: nn.Module,
    heads: dict[str, nn.Module],
    shape: tuple[int, ...],
    data: Dataset | None,
    any_network: bool = False,
) -> dict[str, Any]:
    """With `any_network`, one that the catalog lacks is to be stored as a program."""
    foreign = any_network and not entry(getattr(encoder, "network", encoder)).place
    model: dict[str, Any] = {"network": "program", "sizes": {}} if foreign else describe(encoder)
    model[_KEYS.get(model["network"], "sizes")] = model.pop("sizes")
    model["heads"] = {name: describe(head) for name, head in heads.items()}
    classes = max((head.classes for head in heads.values()), default=0)
    model |= {"input_shape": shape, "classes": classes, "head_hidden": MLPHead.hidden}
    if data is None:
        return model | {"pixels": None}
    model |= {"columns": data.columns, "pixels": data.pixels, "labels": data.labels}
    return model | {
        "schema": data.schema,
        "fixed": data.fixed,
        "white": data.white,
        "resized": data.resized,
    }


def encoder_module(model: dict[str, Any]) -> nn.Module:
    name = model.get("network") or ("mlp" if "mlp_encoder" in model else "baseline-h")
    return build({**model, "network": name, "sizes": model[_KEYS.get(name, "sizes")]})


def head_modules(model: dict[str, Any]) -> dict[str, nn.Module]:
    if "heads" not in model:
        return usual_heads(model["classes"], model["head_hidden"])
    return {name: build(head) for name, head in model["heads"].items()}
