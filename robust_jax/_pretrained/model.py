"""Published checkpoints as JAX models, and back."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jax.tree_util import Partial

from .._callables import STATIC, Encode
from .._checks import check_count
from .._meshes import off_the_mesh
from .._messages import InputError, flag, note
from .._training.modules import Bound, Variables
from . import files
from .families import Config, Layout, family

_PARTS = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


@dataclasses.dataclass(frozen=True)
class _Source:
    name: str
    folder: Path
    names: tuple[tuple[str, str], ...] = dataclasses.field(repr=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Pretrained(Bound):
    """The result of `pretrained`: a pytree that maps images to codes when it is called.

    Attributes:
        module: Its Linen module.
        variables: The module's Flax variables.
        labels: The name of each logit, if the checkpoint has any.
    """

    classifier: Variables | None = dataclasses.field(default=None, repr=False)
    labels: tuple[str, ...] = dataclasses.field(default=(), repr=False, metadata=STATIC)
    source: Any = dataclasses.field(default=None, metadata=STATIC)

    @property
    def logits(self) -> Encode | None:
        """Maps images to the checkpoint's own logits, or is None if it has no classifier."""
        return None if self.classifier is None else Partial(_logits, self)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a new folder that the checkpoint's own library, Transformers or timm, loads.

        It has this model's weights, and every other tensor of the checkpoint as it was.
        """
        path = Path(folder).expanduser()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists already. Give a new or empty folder.")
        write_checkpoint(self, path)


def _logits(model: Pretrained, x: Array) -> Array:
    top: Any = model.classifier
    return model(x, for_logits=True) @ top["kernel"] + top["bias"][None]


@off_the_mesh
def pretrained(name: str | os.PathLike[str], *, size: int | None = None) -> Pretrained:
    """Loads a ResNet, ViT, DINOv2 or CLIP image tower of Transformers, or a ResNet of timm.

    It needs the `hf` extra and not PyTorch. Only JSON and safetensors are read, and no code is run.

    Args:
        name: A model on the Hugging Face Hub, or a folder with the same files.
        size: The side that images are resized to, inside the model. By default ViT and CLIP get
            their own, and ResNet and DINOv2 take images as they are.

    Returns:
        A callable from images (n, height, width, 3) in [0, 1] to the pooled output, after CLIP's
        projection or ViT's pooler if the checkpoint has one. It applies the checkpoint's own
        normalisation, and takes grey images too.

    Examples:
        >>> encoder = rj.pretrained("timm/resnet18.a1_in1k", size=64)
        >>> images = jnp.full((2, 32, 32, 3), 0.5)
        >>> print(encoder(images).shape, encoder.logits(images).shape)
        (2, 512) (2, 1000)
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"name must be a name or a folder, not {type(name).__name__}.")
    if size is not None:
        check_count(flag("size"), size)
    name = name.removeprefix("hf:") if isinstance(name, str) else name
    config = files.read_settings(files.locate(name, weights=False) / files.CONFIG)
    describe, folder = family(config, str(name)), files.locate(name, weights=True)
    tensors = files.read_tensors(folder, str(name))
    try:
        layout = describe(
            config, tensors, {**_normalisation(folder, config, tensors), "size": size}
        )
        variables = _filled(layout, tensors)
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"The tensors of {name} do not fit its {files.CONFIG} ({type(error).__name__}: "
            f"{error}). Save it again, or load it in PyTorch and wrap it with rj.from_torch."
        ) from None
    top, labels = None, ()
    if (kernel := tensors.get(f"{layout.classifier}.weight")) is not None:
        bias = tensors[f"{layout.classifier}.bias"]
        top = {"kernel": _ours(kernel, kernel.shape[::-1], True), "bias": _ours(bias, bias.shape)}
        labels = _labels(config, len(kernel))
    source = _Source(str(name), folder.absolute(), tuple(layout.names.items()))
    return Pretrained(layout.module, variables, False, top, labels, source)


def _processor(folder: Path, config: Config) -> Config | None:
    if "pretrained_cfg" in config or "mean" in config:
        own = config.get("pretrained_cfg", config)
        return {"image_mean": own["mean"], "image_std": own["std"], "size": own["input_size"][-1]}
    for path in (folder / name for name in files.PROCESSORS):
        if path.is_file():
            found = files.read_settings(path)
            return found.get("image_processor", found)
    return None


def _normalisation(folder: Path, config: Config, tensors: files.Tensors) -> Config:
    """As a mean and a deviation of pixels in [0, 1]."""
    channels = config.get("vision_config", config).get("num_channels", 3)
    channels = tensors["conv1.weight"].shape[1] if "conv1.weight" in tensors else channels
    if (own := _processor(folder, config)) is None:
        note(f"{folder} has no {files.PROCESSORS[0]}, so its pixels are not normalised.")
        own = {"do_normalize": False}
    mean, deviation = (
        (own["image_mean"], own["image_std"]) if own.get("do_normalize", True) else (0, 1)
    )
    gain = 255 * own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 1
    both = (np.broadcast_to(np.divide(each, gain), channels).tolist() for each in (mean, deviation))
    return dict(zip(("mean", "deviation"), map(tuple, both), strict=True))


def trained_side(model: Pretrained) -> int | None:
    """The side of the images that it was trained on, if the checkpoint says."""
    folder = model.source.folder
    own = _processor(folder, files.read_settings(folder / files.CONFIG)) or {}
    size = (own.get("do_center_crop") and own.get("crop_size")) or own.get("size")
    return size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size


def _labels(config: Config, count: int) -> Any:
    names = config.get("label_names") or config.get("id2label") or {}
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(count)]
    named = len(names) == count and all(n and not re.fullmatch(r"LABEL_\d+", n) for n in names)
    return tuple(names) if named else ()


def _places(variables: Variables, names: dict[str, str]) -> Iterator[tuple[Any, str, Any]]:
    """Each variable's path, its tensor's name, and its value."""
    for path, value in flatten_dict(variables).items():
        _, layer, *part = path
        yield path, ".".join([names[layer], *(_PARTS.get(each, each) for each in part)]), value


def _ours(tensor: np.ndarray, shape: tuple[int, ...], kernel: bool = False) -> Array:
    # PyTorch has (outputs, inputs, *taps) where Flax has (*taps, inputs, outputs).
    value = tensor.transpose(*range(2, tensor.ndim), 1, 0) if kernel else tensor
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(f"a tensor has shape {value.shape} in place of {shape}")
    return jnp.asarray(value.reshape(shape), jnp.float32)


def _filled(layout: Layout, tensors: files.Tensors) -> Variables:
    module = layout.module.clone(size=getattr(layout.module, "patch", 32))
    image = jax.ShapeDtypeStruct((1, 1, 1, len(module.mean)), jnp.float32)
    shapes = jax.eval_shape(module.init, jax.random.key(0), image)
    places = _places(shapes, layout.names)
    return unflatten_dict({p: _ours(tensors[n], v.shape, p[-1] == "kernel") for p, n, v in places})


def write_checkpoint(model: Pretrained, folder: Path) -> None:
    tensors = files.read_tensors(model.source.folder, model.source.name)
    for path, name, value in _places(jax.device_get(model.variables), dict(model.source.names)):
        if path[-1] == "kernel":
            value = value.transpose(-1, -2, *range(value.ndim - 2))
        tensors[name] = value.reshape(tensors[name].shape)
    files.write(folder, model.source.folder, tensors)
