"""What a checkpoint's files say is done to an image before its network sees it."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from .._core.framing import Framing, Sides
from .._core.messages import InputError
from . import files
from .families import OTHERWISE, Config, NotBuiltIn

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}

# The defaults of Transformers' processors, for whatever a file leaves out.
_VIT = {"resample": 2, "size": 224, "default_to_square": True, "image_mean": 0.5, "image_std": 0.5}
_CLIP = {
    "resample": 3,
    "size": 224,
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_KINDS: dict[str, Config] = {
    "ViT": _VIT,
    "DeiT": _VIT | {"resample": 3, "size": 256, "do_center_crop": True, "crop_size": 224},
    "ConvNext": _VIT | {"resample": 3, "size": 384, "default_to_square": False, "crop_pct": 0.875},
    "CLIP": _CLIP,
    "Bit": _CLIP,
}
_USUAL_KIND = {"vit": "ViT", "resnet": "ConvNext", "dinov2": "Bit"}
_NOT_BUILT_IN = "do_pad", "do_flip_channel_order", "use_square_size", "auto_map"


@dataclasses.dataclass(frozen=True)
class Processor:
    """`mean` and `deviation` are of pixels in [0, 1]. With no `framing`, sizes stay as they are.

    `unbatched` says that it gives images of many shapes, which no framing does. `flipped` says
    that it puts blue first.
    """

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    framing: Framing | None = None
    unbatched: bool = False
    flipped: bool = False


def is_timm(config: Config) -> bool:
    return config.get("model_type") in (None, "timm_wrapper")


def _settings(folder: Path) -> Config | None:
    """In the order that Transformers looks for them."""
    joint, alone = (folder / name for name in files.PROCESSORS)
    if joint.is_file() and (own := files.read_settings(joint).get("image_processor")):
        return own
    return files.read_settings(alone) if alone.is_file() else None


def read(
    folder: Path, name: str, config: Config, channels: int, given: Config, observe: Any = None
) -> Processor:
    """`given` has the user's own mean and deviation, or nothing.

    `observe` finds out what a processor of Transformers does, in place of our reading its keys.
    """
    own = config.get("pretrained_cfg", config) if is_timm(config) else _settings(folder)
    if not given and (own is None or (is_timm(config) and not {"mean", "std"} <= own.keys())):
        where = f"mean and std in {files.CONFIG}" if is_timm(config) else files.PROCESSORS[1]
        raise InputError(
            f"{name} has no {where}, so it is unknown how its pixels are normalised. Save its "
            "image processor in the folder, or call rj.pretrained(name, mean=..., deviation=...)."
        )
    if own is None:
        found = Processor((), ())
    elif is_timm(config):
        found = _of_timm(own, name)
    else:
        found = observe(folder, name, channels) if observe else _of_transformers(own, config, name)
    found = dataclasses.replace(found, **given)
    mean = np.broadcast_to(np.array(found.mean, float), channels)
    deviation = np.broadcast_to(np.array(found.deviation, float), channels)
    if not (np.isfinite([mean, deviation]).all() and deviation.all()):
        raise InputError(f"{name} needs a finite mean and a deviation other than 0.")
    return dataclasses.replace(found, mean=(*mean.tolist(),), deviation=(*deviation.tolist(),))


def _of_timm(own: Config, name: str) -> Processor:
    _, height, width = own.get("input_size") or (3, 224, 224)
    share, mode = own.get("crop_pct") or 0.875, own.get("crop_mode") or "center"
    resize = math.floor(height / share), math.floor(width / share)
    understood = mode == "squash" or (mode, height) == ("center", width)
    if own.get("crop_border_pixels") or not understood:
        raise InputError(
            f"{name} crops images to {height}×{width} by the mode {mode!r}, which is not built in. "
            f"{OTHERWISE}"
        )
    resample = _FILTERS[own.get("interpolation") or "bicubic"]
    framing = Framing(resize if mode == "squash" else resize[0], (height, width), resample, True)
    return Processor(own.get("mean", ()), own.get("std", ()), framing)


def _of_transformers(given: Config, config: Config, name: str) -> Processor:
    named = given.get("image_processor_type") or given.get("feature_extractor_type") or ""
    kind = named.removesuffix("Fast").removesuffix("Pil").removesuffix("ImageProcessor")
    kind = kind.removesuffix("FeatureExtractor") or _USUAL_KIND.get(config["model_type"], "CLIP")
    if unknown := named if kind not in _KINDS else next(filter(given.get, _NOT_BUILT_IN), None):
        raise NotBuiltIn(f"The processor of {name} has {unknown}, which is not built in.")
    own = _KINDS[kind] | {key: value for key, value in given.items() if value is not None}
    if "size" not in given and config["model_type"] not in ("resnet", "dinov2"):
        own["size"] = own["crop_size"] = config.get("vision_config", config).get("image_size", 224)
    normalised = own.get("do_normalize", True)
    mean, deviation = (own["image_mean"], own["image_std"]) if normalised else (0, 1)
    # Without rescaling it takes what it is given, and pixels in [0, 1] are the usual thing to give.
    gain = 255 * own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 1
    framing, unbatched = _framing(own, kind, name)
    return Processor(
        np.divide(mean, gain).tolist(), np.divide(deviation, gain).tolist(), framing, unbatched
    )


def _framing(own: Config, kind: str, name: str) -> tuple[Framing | None, bool]:
    resize = _size(own["size"], own.get("default_to_square", False), name)
    crop: Any = _size(own["crop_size"], True, name) if own.get("do_center_crop") else None
    if not own.get("do_resize", True):
        return crop and Framing(None, crop, own["resample"]), False
    if kind == "ConvNext":
        if crop or not isinstance(resize, int):
            raise NotBuiltIn(f"The processor of {name} crops twice, or has no shortest_edge.")
        crop = resize, resize
        resize = int(resize / own["crop_pct"]) if resize < 384 else crop
    if not crop and isinstance(resize, int):
        return None, True
    return Framing(resize, crop or resize, own["resample"]), False  # type: ignore[arg-type]


def _size(size: Any, square: bool, name: str) -> int | Sides:
    """The shorter side, or both."""
    if isinstance(size, int):
        return (size, size) if square else size
    if isinstance(size, list):
        return size[0], size[1]
    size = {key: value for key, value in size.items() if value is not None}
    if size.keys() == {"height", "width"}:
        return size["height"], size["width"]
    if size.keys() == {"shortest_edge"}:
        return size["shortest_edge"]
    raise NotBuiltIn(f"The processor of {name} has the size {size}, which is not built in.")


def for_timm(own: Config, processor: Processor) -> Config:
    """Its `pretrained_cfg`, saying what `processor` does."""
    own = own | {"mean": processor.mean, "std": processor.deviation}
    if (framing := processor.framing) is None:
        return own
    sides, squashed = framing.sides, isinstance(framing.resize, tuple)
    longer = np.ravel(framing.resize or sides)[0]
    # timm rounds the side over the share down, so the share aims a little past the whole number.
    share = 1.0 if longer == sides[0] else float(sides[0] / (longer + 0.01))
    size = [len(processor.mean), *sides]
    own |= {"input_size": size, "test_input_size": size, "crop_pct": share, "test_crop_pct": share}
    names = {number: name for name, number in _FILTERS.items()}
    mode = "squash" if squashed else "center"
    return own | {"crop_mode": mode, "interpolation": names[framing.resample]}


def for_transformers(processor: Processor) -> Config:
    """A processor's file. CLIP's class does just what its keys say, so it serves every family."""
    own: Config = {
        "image_processor_type": "CLIPImageProcessor",
        "do_convert_rgb": len(processor.mean) == 3,
    }
    own |= {"image_mean": processor.mean, "image_std": processor.deviation}
    if processor.flipped:
        own |= {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True}
    if (framing := processor.framing) is None:
        return own | {"do_resize": False, "do_center_crop": False}

    def size(value: Any) -> Config:
        if isinstance(value, int):
            return {"shortest_edge": value}
        return {"height": value[0], "width": value[1]}

    own |= {"do_resize": bool(framing.resize), "size": size(framing.resize or framing.sides)}
    crop = {"do_center_crop": True, "crop_size": size(framing.sides)}
    return own | {"resample": framing.resample, **crop}
