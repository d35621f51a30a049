"""Refusing a checkpoint that says or holds anything which our network would not honour."""

import re
from collections.abc import Collection
from pathlib import Path

from .._core.messages import InputError
from . import files
from .families import OTHERWISE, Config, NotBuiltIn

_MERGE = "Merge the adapter with PEFT's merge_and_unload(), and save the result in a new folder."
_BESIDE = {
    "adapter_config.json": f"an adapter. {_MERGE}",
    "adapter_model.safetensors": f"an adapter. {_MERGE}",
    "modules.json": f"layers of Sentence Transformers. {OTHERWISE}",
}
_KEYS = "quantization_config", "compression_config", "auto_map", "pruned_heads", "is_causal"
_CLASSES = re.compile(
    r"(ResNet|ViT|Dinov2|CLIP)(Model|ForImageClassification|ForMaskedImageModeling)"
    r"|CLIPVisionModel(WithProjection)?"
)
# No code or logit of an image depends on these.
_IDLE = re.compile(
    r"(num_batches_tracked|position_ids|mask_token)$|^(text_model\.|text_projection|logit_scale"
    r"|decoder\.0\.)"
)


def check_settings(folder: Path, config: Config, name: str) -> None:
    for file, what in _BESIDE.items():
        if (folder / file).is_file():
            raise InputError(f"{name} has {file}, so its output depends on {what}")
    parts = config, config.get("vision_config") or {}
    if key := next((key for key in _KEYS for part in parts if part.get(key)), None):
        plain = "Use the checkpoint that it was made from. Or: " if "config" in key else ""
        raise InputError(f"{name} has a {key}, which is not built in. {plain}{OTHERWISE}")


def check_class(config: Config, name: str) -> None:
    for kind in config.get("architectures") or ():
        if not _CLASSES.fullmatch(kind):
            raise NotBuiltIn(f"{name} is a {kind}, which is not built in.")


def check_tensors(tensors: files.Tensors, used: Collection[str], name: str) -> None:
    if left := sorted(key for key in tensors if key not in used and not _IDLE.search(key)):
        raise InputError(
            f"{name} has {len(left):,} tensors that its architecture has no place for, such as "
            f"{left[0]}. {_MERGE if 'lora' in left[0].lower() else OTHERWISE}"
        )
    check_floats(tensors, used, name)


def check_floats(tensors: files.Tensors, weights: Collection[str], name: str) -> None:
    for key in weights:
        if tensors[key].dtype.name not in ("float16", "bfloat16", "float32", "float64"):
            raise InputError(
                f"{name} is quantised: {key} holds {tensors[key].dtype}. Use the checkpoint that "
                "it was made from."
            )
