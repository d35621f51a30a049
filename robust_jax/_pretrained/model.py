"""Published checkpoints as JAX models, and back."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jax.tree_util import Partial

from .._backend.cpu import fast_on_a_cpu
from .._core.arrays import is_concrete
from .._core.callables import STATIC, Encode
from .._core.checks import check_count
from .._core.framing import Framing
from .._core.meshes import off_the_mesh
from .._core.messages import InputError, flag
from .._data.images import pictures
from .._pytorch.model import variables_of
from .._training.modules import Bound, Variables
from ..nets._published_transformer import resized_positions
from . import files, libraries, observed, processor, understood
from .families import Config, Family, Layout, NotBuiltIn, family
from .libraries import PublishedInTorch

_PARTS = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


@dataclasses.dataclass(frozen=True)
class _Source:
    """`own` is the checkpoint's processor, unless the user `normalised` it otherwise."""

    name: str
    folder: Path = dataclasses.field(metadata={"recorded": False})  # A training may move.
    names: tuple[tuple[str, str], ...] = dataclasses.field(repr=False)
    own: processor.Processor = dataclasses.field(repr=False)
    normalised: bool = dataclasses.field(repr=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Pretrained(Bound):
    """The result of `pretrained`: a pytree that maps images to codes when it is called.

    Attributes:
        module: Its Linen module.
        variables: The module's Flax variables.
        labels: The name of each logit, if the checkpoint has any.
        framing: How a photograph is resized and cropped for it, or None if it is not.
    """

    classifier: Variables | None = dataclasses.field(default=None, repr=False)
    labels: tuple[str, ...] = dataclasses.field(default=(), repr=False, metadata=STATIC)
    source: Any = dataclasses.field(default=None, metadata=STATIC)
    framing: Framing | None = dataclasses.field(default=None, repr=False, metadata=STATIC)

    def __call__(self, *inputs: Array, **options: Any) -> Any:
        if not is_concrete(inputs, self.variables):
            return super().__call__(*inputs, **options)
        # No procedure is there to rewrite it, and XLA's own convolutions are far slower on a CPU.
        plain = Bound(self.module, self.variables, self.bfloat16)
        return _compiled(plain, self.module.checked(*inputs), **options)

    @property
    def logits(self) -> Encode | None:
        """Maps images to the checkpoint's own logits, or is None if it has no classifier."""
        return None if self.classifier is None else Partial(_logits, self)

    def prepare(self, files: Iterable[str | os.PathLike[str]]) -> np.ndarray:
        """Image files as a batch for this model, resized and cropped as its processor would."""
        paths = [Path(file).expanduser() for file in files]
        if self.framing is None:
            raise InputError("This model's processor gives no one size. Load it with size=.")
        x = pictures.framed(paths, self.framing, len(self.module.mean))
        return x / np.float32(np.iinfo(x.dtype).max)

    def trained_on(self, shape: tuple[int, ...]) -> Self:
        """With the framing that gives photographs the size and the filter of its training."""
        sides = shape[0], shape[1]
        if self.module.framing or self.module.size or sides == getattr(self.framing, "sides", None):
            return self
        if side := self.module.fixed_side:
            return dataclasses.replace(self, framing=Framing((side, side), (side, side)))
        resize = sides[0] if sides[0] == sides[1] else sides
        framing = Framing(resize, sides, timm=getattr(self.framing, "timm", False))
        return dataclasses.replace(self, framing=framing)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a new folder that the checkpoint's own library, Transformers or timm, loads.

        It has this model's weights and framing, so that the library's usual processing gives this
        model's codes. Every other tensor of the checkpoint is as it was.
        """
        path = Path(folder).expanduser()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists already. Give a new or empty folder.")
        write_checkpoint(self, path)


@functools.partial(jax.jit, static_argnames="for_logits")
def _compiled(model: Bound, x: Array, for_logits: bool = False) -> Array:
    return fast_on_a_cpu(model, exact=True)(x, for_logits=for_logits)


def _logits(model: Pretrained, x: Array) -> Array:
    if not (top := model.classifier):  # A library's network has its classifier inside.
        return model(x, for_logits=True)
    return model(x, for_logits=True) @ top["kernel"] + top["bias"][None]


@off_the_mesh
def pretrained(
    name: str | os.PathLike[str],
    *,
    size: int | None = None,
    mean: float | Sequence[float] | None = None,
    deviation: float | Sequence[float] | None = None,
) -> Pretrained:
    """Loads an image encoder or classifier of timm or Transformers.

    ResNet, ViT, DINOv2 and CLIP are built in, and need only the `hf` extra. Any other is built by
    its library and runs in PyTorch, with the `hf-torch` extra. Only JSON and safetensors are read,
    and no code from the checkpoint is run.

    Args:
        name: A model on the Hugging Face Hub, or a folder with the same files.
        size: The side that images are resized to, inside the model. By default a network that
            needs one size, such as ViT, gets that, and any other takes images as they are.
        mean, deviation: What normalises pixels in [0, 1], in place of the checkpoint's own. One
            that has no processor needs them.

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
    if (mean is None) != (deviation is None):
        raise InputError("Give both mean and deviation, or neither.")
    name = name.removeprefix("hf:") if isinstance(name, str) else name
    folder = files.locate(name, weights=False)
    config = files.read_settings(folder / files.CONFIG)
    understood.check_settings(folder, config, str(name))
    given = {} if mean is None else {"mean": mean, "deviation": deviation}
    try:
        understood.check_class(config, str(name))
        describe = family(config, str(name))
        found = _built_in(
            describe, files.locate(name, weights=True), str(name), config, size, given
        )
    except NotBuiltIn as reason:
        library = "timm" if processor.is_timm(config) else "transformers"
        if not all(map(find_spec, ("torch", library))):
            raise InputError(
                f"{reason} It needs PyTorch and {library}. In the clone of robust-jax, run: pip "
                f"install '.[{libraries.EXTRA}]'"
            ) from None
        found = _in_torch(files.locate(name, weights=True), str(name), config, size, given)
    timm = processor.is_timm(config)
    framing = Framing((size, size), (size, size), timm=timm) if size else found.source.own.framing
    return dataclasses.replace(found, framing=framing)


def _built_in(
    describe: Family, folder: Path, name: str, config: Config, size: int | None, given: Config
) -> Pretrained:
    tensors = files.read_tensors(folder, name)
    try:
        own = processor.read(folder, name, config, _channels(config, tensors), given)
        pixels = {"mean": own.mean, "deviation": own.deviation, "size": size}
        layout = describe(config, tensors, pixels)
        shapes = _shapes(layout)
        used = [key for _, key, _ in _places(shapes, layout.names)]
        keys = f"{layout.classifier}.weight", f"{layout.classifier}.bias"
        used += [key for key in keys if key in tensors]
        understood.check_tensors(tensors, used, name)
        variables, top = _filled(shapes, layout, tensors), _classifier(config, layout, tensors)
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"The tensors of {name} do not fit its settings ({type(error).__name__}: "
            f"{error}). Save it again, or load it in PyTorch and wrap it with rj.from_torch."
        ) from None
    labels = _labels(config, len(top["bias"])) if top else ()
    source = _Source(name, folder.absolute(), tuple(layout.names.items()), own, bool(given))
    return Pretrained(layout.module, variables, False, top, labels, source)


def _in_torch(
    folder: Path, name: str, config: Config, size: int | None, given: Config
) -> Pretrained:
    # Reading them ourselves refuses a pickle or a damaged file before the library sees it.
    tensors = files.read_tensors(folder, name)
    understood.check_floats(tensors, [key for key in tensors if key.endswith(".weight")], name)
    channels = _channels(config, {})
    del tensors
    own = processor.read(folder, name, config, channels, given, observed.processor)
    built = libraries.build(folder, name, config, own, size)
    top: Any = {} if built.classes > 1 and _chooses_one(config) else None
    labels = () if top is None else _labels(config, built.classes)
    source = _Source(name, folder.absolute(), (), own, bool(given))
    return Pretrained(built.network, variables_of(built.network.host), False, top, labels, source)


def _chooses_one(config: Config) -> bool:
    """Otherwise the greatest of its outputs means nothing."""
    return config.get("problem_type") in (None, "single_label_classification")


def _channels(config: Config, tensors: files.Tensors) -> int:
    if "conv1.weight" in tensors:
        return tensors["conv1.weight"].shape[1]
    if processor.is_timm(config):
        usual = (config.get("pretrained_cfg", config).get("input_size") or [3])[0]
        return (config.get("model_args") or {}).get("in_chans", usual)
    return config.get("vision_config", config).get("num_channels", 3)


def _classifier(config: Config, layout: Layout, tensors: files.Tensors) -> Variables | None:
    kernel = tensors.get(f"{layout.classifier}.weight")
    if kernel is None or len(kernel) < 2 or not _chooses_one(config):
        return None
    bias = tensors[f"{layout.classifier}.bias"]
    return {"kernel": _ours(kernel, kernel.shape[::-1], True), "bias": _ours(bias, bias.shape)}


def _labels(config: Config, count: int) -> Any:
    names = config.get("label_names") or config.get("id2label")
    if not names and processor.is_timm(config):
        names = config.get("pretrained_cfg", {}).get("label_names") or config.get("labels")
    names = names or {}
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(count)]
    unnamed = any(n in (None, "") or re.fullmatch(r"LABEL_\d+", str(n)) for n in names)
    named = len(names) == count and not unnamed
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


def _shapes(layout: Layout) -> Variables:
    module = layout.module.clone(size=getattr(layout.module, "patch", 32))
    image = jax.ShapeDtypeStruct((1, 1, 1, len(module.mean)), jnp.float32)
    return jax.eval_shape(module.init, jax.random.key(0), image)


def _filled(shapes: Variables, layout: Layout, tensors: files.Tensors) -> Variables:
    places = _places(shapes, layout.names)
    return unflatten_dict({p: _ours(tensors[n], v.shape, p[-1] == "kernel") for p, n, v in places})


def write_checkpoint(model: Pretrained, folder: Path) -> None:
    source, names = model.source, dict(model.source.names)
    config = files.read_settings(source.folder / files.CONFIG)
    if in_torch := isinstance(model.module, PublishedInTorch):
        tensors = model.module.tensors(model.variables, config)
        if resized := libraries.resized_arguments(config, model.module.fixed_side):
            config["model_args"] = (config.get("model_args") or {}) | resized
    else:
        tensors = _renamed(model)
    present = (name for name in files.PROCESSORS if (source.folder / name).is_file())
    processors = {name: files.read_settings(source.folder / name) for name in present}
    ours = dataclasses.replace(source.own, framing=model.framing)
    if (ours != source.own or source.normalised) and processor.is_timm(config):
        own = config.get("pretrained_cfg", config)
        own.update(processor.for_timm(own, ours))
    elif ours != source.own or source.normalised:
        processors = {files.PROCESSORS[1]: processor.for_transformers(ours)}
    moved = model.framing and model.module.fixed_side not in (None, model.framing.sides[0])
    if model.framing and moved and not in_torch:
        _move_positions(model.module, model.framing.sides[0], config, tensors, names["positions"])
    files.write(folder, config, processors, tensors)


def _renamed(model: Pretrained) -> files.Tensors:
    """The checkpoint's tensors, with this model's in their places."""
    tensors = files.read_tensors(model.source.folder, model.source.name)
    for path, name, value in _places(jax.device_get(model.variables), dict(model.source.names)):
        if path[-1] == "kernel":
            value = value.transpose(-1, -2, *range(value.ndim - 2))
        tensors[name] = value.reshape(tensors[name].shape)
    return tensors


def _move_positions(
    module: Any, side: int, config: Config, tensors: files.Tensors, name: str
) -> None:
    """ViT and CLIP take only their configured size, so they get our embeddings for this one."""
    stored, grid = tensors[name], side // module.patch
    places = jnp.asarray(stored, jnp.float32).reshape(-1, module.width)
    places = resized_positions(places, grid, grid)
    tensors[name] = np.asarray(places).reshape(*stored.shape[:-2], -1, module.width)
    tensors.pop(f"{name.partition('position_embedding')[0]}position_ids", None)
    for part in (config.get("vision_config", config), config.get("vision_config_dict") or {}):
        part["image_size"] = side
