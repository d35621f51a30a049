"""The encoder that suits a data set, as a description that a run folder can store."""

from typing import Any

import flax.linen as nn
import numpy as np

from .._data.dataset import Dataset
from .._scaling import useful_spread
from .._threat import Ball
from ..nets import Encoder, LinearHead, MLPEncoder, MLPHead
from ..nets._standardised import Standardised

_SAMPLE = 10_000


def is_convolutional(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[:2]) >= 8


def input_scaling(data: Dataset, ball: Ball) -> dict[str, list[float]] | None:
    """For each column or channel. Pixels in [0, 1] need none."""
    if data.pixels:
        return None
    x = data.x_train[:_SAMPLE].reshape(-1, data.shape[-1])
    spread = useful_spread(x, ball.norm, ball.radius if data.is_table else 0.0)
    return {"mean": x.mean(axis=0, dtype=np.float64).tolist(), "gain": (1 / spread).tolist()}


def describe_encoder(
    convolutional: Encoder, shape: tuple[int, ...], scaling: dict[str, list[float]] | None
) -> dict[str, Any]:
    """Every size is spelled out, so that it outlives the defaults."""
    if is_convolutional(shape):
        names = "width", "hidden", "features", "batch_norm"
        sizes = {name: getattr(convolutional, name) for name in names}
        found = {"encoder": {**sizes, "centred": convolutional.centred and not scaling}}
    else:
        found = {"mlp_encoder": {"hidden": MLPEncoder.hidden, "features": MLPEncoder.features}}
    return {**found, "scaling": scaling} if scaling else found


def standardised(module: nn.Module, scaling: dict[str, list[float]] | None) -> nn.Module:
    return (
        Standardised(module, tuple(scaling["mean"]), tuple(scaling["gain"])) if scaling else module
    )


def build_encoder(model: dict[str, Any]) -> nn.Module:
    mlp = model.get("mlp_encoder")
    return standardised(
        MLPEncoder(**mlp) if mlp else Encoder(**model["encoder"]), model.get("scaling")
    )


def head_module(name: str, classes: int, hidden: int = MLPHead.hidden) -> nn.Module:
    return MLPHead(classes, hidden) if name.startswith("mlp") else LinearHead(classes)
