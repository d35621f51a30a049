"""From a checkpoint's configuration to a network, and to its tensors' names for each layer."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from typing import Any

from .._core.messages import InputError
from ..nets._published import ACTIVATIONS, Published
from ..nets._published_resnet import PublishedResNet
from ..nets._published_transformer import PublishedTransformer
from .files import Tensors

Config = dict[str, Any]

OTHERWISE = "Load it in PyTorch, and wrap it with rj.from_torch(module)."
# Of timm's arguments, those that the tensors show or that only training reads.
_PLAIN = {"layers", "channels", "in_chans", "num_classes", "global_pool", "zero_init_last"}
_PLAIN |= {"drop_rate", "drop_path_rate", "drop_block_rate"}


class NotBuiltIn(InputError):
    """Our own networks cannot be this checkpoint, so it is left to its library."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """`names` has the checkpoint's name for each of the module's layers and bare parameters."""

    module: Published
    names: dict[str, str]
    classifier: str | None = None


Family = Callable[[Config, Tensors, Config], Layout]


def family(config: Config, name: str) -> Family:
    kind = config.get("model_type") or config.get("architecture")
    if kind in _FAMILIES:
        return _FAMILIES[kind]
    if re.fullmatch(r"(wide_)?resnet\d+(_2)?", str(kind)):
        if other := (config.get("model_args") or {}).keys() - _PLAIN:
            raise NotBuiltIn(f"{name} has {min(other)}, which is not built in.")
        return _timm_resnet
    raise NotBuiltIn(f"The architecture {kind!r} of {name} is not built in.")


def _prefix(tensors: Tensors, known: str) -> str:
    """What a task's class, such as a classifier, puts before the network's names."""
    return next((key.removesuffix(known) for key in tensors if key.endswith(known)), "")


def _activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise NotBuiltIn(f"The activation {name!r} is not built in.")
    return name


def _resnet(
    tensors: Tensors,
    stem: tuple[str, str],
    block: Callable[[int, int], tuple[list[tuple[str, str]], tuple[str, str]]],
    stride: Callable[[int, int], tuple[int, int]],
    **fields: Any,
) -> tuple[PublishedResNet, dict[str, str]]:
    """The sizes are read off the tensors.

    `block(stage, index)` names each convolution with its normalisation, and then the shortcut's.
    `stride(stage, convolutions)` gives the stride of a stage and the convolution that takes it.
    """
    layers = {"stem": stem}
    blocks: list[Any] = []
    for stage in itertools.takewhile(
        lambda s: f"{block(s, 0)[0][0][0]}.weight" in tensors, range(9)
    ):
        for index in itertools.count():
            pairs, shortcut = block(stage, index)
            if not (pairs := [pair for pair in pairs if f"{pair[0]}.weight" in tensors]):
                break
            step, place = stride(stage, len(pairs))
            shapes = [tensors[f"{conv}.weight"].shape for conv, _ in pairs]
            layers |= {f"block{len(blocks)}_conv{k}": pair for k, pair in enumerate(pairs)}
            layers[f"block{len(blocks)}_shortcut"] = shortcut
            strides = (step if (index, k) == (0, place) else 1 for k in range(len(pairs)))
            blocks.append(tuple((s[0], s[2], t) for s, t in zip(shapes, strides, strict=True)))
    names = {
        n + end: key
        for n, pair in layers.items()
        for end, key in zip(("", "_norm"), pair, strict=True)
    }
    channels = len(tensors[f"{stem[0]}.weight"])
    return PublishedResNet(stem=channels, blocks=tuple(blocks), **fields), names


def _transformers_resnet(config: Config, tensors: Tensors, pixels: Config) -> Layout:
    top = _prefix(tensors, "embedder.embedder.convolution.weight")

    def pair(name: str) -> tuple[str, str]:
        return f"{top}{name}.convolution", f"{top}{name}.normalization"

    def block(stage: int, index: int) -> tuple[list[tuple[str, str]], tuple[str, str]]:
        name = f"encoder.stages.{stage}.layers.{index}"
        return [pair(f"{name}.layer.{k}") for k in range(3)], pair(f"{name}.shortcut")

    def stride(stage: int, convolutions: int) -> tuple[int, int]:
        late = convolutions == 3 and not config.get("downsample_in_bottleneck")
        return 2 if stage or config.get("downsample_in_first_stage") else 1, int(late)

    if (activation := config.get("hidden_act", "relu")) != "relu":
        raise NotBuiltIn(f"A ResNet with the activation {activation!r} is not built in.")
    found = _resnet(tensors, pair("embedder.embedder"), block, stride, **pixels)
    depths, layers = config.get("depths", (3, 4, 6, 3)), {"basic": 2, "bottleneck": 3}
    expected = [layers[config.get("layer_type", "bottleneck")]] * sum(depths)
    if [*map(len, found[0].blocks)] != expected:
        raise ValueError("its depths or layer_type are other than the tensors'")
    return Layout(*found, "classifier.1")


def _timm_resnet(config: Config, tensors: Tensors, pixels: Config) -> Layout:
    def block(stage: int, index: int) -> tuple[list[tuple[str, str]], tuple[str, str]]:
        name = f"layer{stage + 1}.{index}"
        pairs = [(f"{name}.conv{k}", f"{name}.bn{k}") for k in (1, 2, 3)]
        return pairs, (f"{name}.downsample.0", f"{name}.downsample.1")

    def stride(stage: int, convolutions: int) -> tuple[int, int]:
        return 2 if stage else 1, convolutions - 2

    pooling = (config | (config.get("model_args") or {})).get("global_pool", "avg")
    if pooling not in ("avg", "fast", "fastavg"):
        raise NotBuiltIn(f"The pooling {pooling!r} is not built in.")
    return Layout(*_resnet(tensors, ("conv1", "bn1"), block, stride, **pixels), "fc")


def _transformer(
    config: Config,
    tensors: Tensors,
    top: str,
    blocks: str,
    outer: dict[str, str],
    inner: dict[str, str],
    /,
    **fields: Any,
) -> tuple[PublishedTransformer, dict[str, str]]:
    """`config` has the family's defaults filled in. `inner` names the layers of a block."""
    names = {ours: top + theirs for ours, theirs in outer.items()}
    for b in range(config["num_hidden_layers"]):
        names |= {
            f"block{b}_{ours}": f"{top}{blocks}.{b}.{theirs}" for ours, theirs in inner.items()
        }
    hidden, width = tensors[f"{names['block0_up']}.weight"].shape
    *_, tall, patch = tensors[f"{names['patches']}.weight"].shape
    if not isinstance(config["image_size"], int) or tall != patch:
        raise NotBuiltIn("A transformer for oblong images is not built in.")
    module = PublishedTransformer(
        patch=patch,
        grid=config["image_size"] // patch,
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        hidden=hidden,
        activation=_activation(config["hidden_act"]),
        epsilon=config["layer_norm_eps"],
        qkv_bias=config.get("qkv_bias", True),
        **fields,
    )
    return module, names


_BASE = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "hidden_act": "gelu",
}
_EMBEDDINGS = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "last_norm": "layernorm",
}
_ATTENTION = {
    **{role: f"attention.attention.{role}" for role in ("query", "key", "value")},
    "mix": "attention.output.dense",
}


def _vit(config: Config, tensors: Tensors, pixels: Config) -> Layout:
    top = _prefix(tensors, _EMBEDDINGS["class_token"])
    inner = {"norm0": "layernorm_before", "norm1": "layernorm_after"}
    inner |= {**_ATTENTION, "up": "intermediate.dense", "down": "output.dense"}
    if (pooler := tensors.get(f"{top}pooler.dense.weight")) is not None:
        if config.get("pooler_act", "tanh") != "tanh":
            raise NotBuiltIn(f"The pooler {config['pooler_act']!r} is not built in.")
        pixels = {**pixels, "top": "pooler", "top_width": len(pooler)}
    config = _BASE | {"layer_norm_eps": 1e-12} | config
    outer = _EMBEDDINGS | {"pooler": "pooler.dense"}
    found = _transformer(config, tensors, top, "encoder.layer", outer, inner, **pixels)
    return Layout(*found, "classifier")


def _dinov2(config: Config, tensors: Tensors, pixels: Config) -> Layout:
    top, gated = _prefix(tensors, _EMBEDDINGS["class_token"]), config.get("use_swiglu_ffn", False)
    up, down = ("mlp.weights_in", "mlp.weights_out") if gated else ("mlp.fc1", "mlp.fc2")
    inner = {**_ATTENTION, "up": up, "down": down}
    for k in range(2):
        inner |= {f"norm{k}": f"norm{k + 1}", f"gain{k}": f"layer_scale{k + 1}.lambda1"}
    own = {"any_size": True, "scaled": True, "gated": gated, "logits_read_patches": True}
    config = _BASE | {"layer_norm_eps": 1e-6} | config
    found = _transformer(config, tensors, top, "encoder.layer", _EMBEDDINGS, inner, **own, **pixels)
    return Layout(*found, "classifier")


def _clip(config: Config, tensors: Tensors, pixels: Config) -> Layout:
    outer = {"patches": "embeddings.patch_embedding", "class_token": "embeddings.class_embedding"}
    outer |= {"positions": "embeddings.position_embedding.weight"}
    outer |= {"first_norm": "pre_layrnorm", "last_norm": "post_layernorm"}
    inner = {"query": "self_attn.q_proj", "key": "self_attn.k_proj", "value": "self_attn.v_proj"}
    inner |= {"mix": "self_attn.out_proj", "up": "mlp.fc1", "down": "mlp.fc2"}
    inner |= {"norm0": "layer_norm1", "norm1": "layer_norm2"}
    if (projection := tensors.get("visual_projection.weight")) is not None:
        pixels = {**pixels, "top": "projection", "top_width": len(projection)}
    own = config.get("vision_config_dict")
    own = config.get("vision_config", config) if own is None else own
    config = _BASE | {"layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"} | own
    top = _prefix(tensors, outer["class_token"])
    options = {"norm_first": True, "logits_skip_norm": True, **pixels}
    module, names = _transformer(config, tensors, top, "encoder.layers", outer, inner, **options)
    return Layout(module, names | {"projection": "visual_projection"}, "classifier")


_FAMILIES: dict[Any, Family] = {
    "resnet": _transformers_resnet,
    "vit": _vit,
    "dinov2": _dinov2,
    "clip": _clip,
    "clip_vision_model": _clip,
}
