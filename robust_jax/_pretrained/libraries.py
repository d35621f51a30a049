"""Every other image model of timm and Transformers, built by its own library from safetensors."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from .._core.messages import InputError, flag, needs
from .._pytorch import modules
from .._pytorch.host import Host
from .._pytorch.model import applied, filled
from ..nets._published import Published
from . import files
from .families import OTHERWISE, Config
from .processor import Processor, is_timm

EXTRA = "hf-torch"
_ENCODERS = re.compile(
    r".+(Model(WithProjection)?|ForImageClassification\w*|ForMaskedImageModeling|ForPreTraining)"
)


class PublishedInTorch(Published):
    """Our resizing and normalising, and then the library's network, which runs in PyTorch."""

    host: Host
    fixed: int | None = None
    framing: tuple | None = None

    @property
    def fixed_side(self) -> int | None:
        return self.fixed

    def __call__(self, images: Array, for_logits: bool = False, by_batch: bool = False) -> Array:
        return applied(self, self.pixels(images), by_batch, for_logits)

    @nn.nowrap
    def tensors(self, variables: Any, config: Config) -> files.Tensors:
        """Under the names that its library's files have."""
        module = filled(self.host, variables).module
        if is_timm(config):
            return {name: modules.as_array(each) for name, each in module.state_dict().items()}
        with tempfile.TemporaryDirectory() as folder, _quietly():
            module.save_pretrained(folder)
            return files.read_tensors(Path(folder), type(module).__name__)


@dataclasses.dataclass(frozen=True)
class Built:
    """`classes` counts its logits, if it has any."""

    network: PublishedInTorch
    classes: int


def build(folder: Path, name: str, config: Config, own: Processor, size: int | None) -> Built:
    torch = needs("torch", EXTRA)
    try:
        with torch.random.fork_rng(devices=[]):  # Building draws weights that are then replaced.
            module = _of_timm(folder, config, size) if is_timm(config) else _other(folder, name)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The tensors of {name} do not fit its settings, or its library is too old for them "
            f"({modules.first_line(error)}). Save it again, or upgrade timm and Transformers."
        ) from None
    module = module.float().eval().requires_grad_(True)
    if jax.default_backend() == "gpu" and torch.cuda.is_available():
        module = module.cuda()
    call = _from_timm if is_timm(config) else _from_transformers
    host = Host(module, True, _Flipped(call) if own.flipped else call)
    channels = len(own.mean)
    sides = (size, size) if size else own.framing.sides if own.framing else (224, 224)
    try:
        host.probe((*sides, channels))
    except InputError as error:
        advice = f"Leave out {flag('size')}." if size else OTHERWISE
        raise InputError(
            f"{name} cannot take {sides[0]}×{sides[1]} pixels. {error} {advice}"
        ) from None
    fixed = not _takes(host.copy(), (sides[0] + 32, sides[1] + 32, channels))
    square = sides[0] if fixed and sides[0] == sides[1] else None
    framing = own.framing if fixed and not square else None
    network = PublishedInTorch(own.mean, own.deviation, size, host, square, framing)
    if is_timm(config):
        return Built(network, module.num_classes)
    return Built(network, module.config.num_labels if _classifies(module) else 0)


def _takes(host: Host, shape: tuple[int, ...]) -> bool:
    try:
        host.probe(shape)
    except InputError:
        return False
    return True


def resized_arguments(config: Config, side: int | None) -> Config:
    """What makes timm build a network of one input size for another, with its positions moved."""
    own = config.get("pretrained_cfg", config)
    other = side and own.get("fixed_input_size") and [*own["input_size"][1:]] != [side, side]
    return {"img_size": side} if other else {}


def _of_timm(folder: Path, config: Config, size: int | None) -> Any:
    timm = needs("timm", EXTRA)
    if not (folder / files.WEIGHTS).is_file():  # timm would look for a pickle.
        raise ValueError(f"timm needs the one file {files.WEIGHTS}")
    more = resized_arguments(config, size)
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **more)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging = needs("transformers", EXTRA).logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _other(folder: Path, name: str) -> Any:
    transformers = needs("transformers", EXTRA)
    safely = {"trust_remote_code": False, "local_files_only": True}
    with _quietly():
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        named = next(iter(config.architectures or ()), None)
        kind: Any = (
            getattr(transformers, named) if named else transformers.MODEL_MAPPING[type(config)]
        )
        inputs = getattr(kind, "main_input_name", None)
        sees = inputs == "pixel_values" or hasattr(kind, "get_image_features")
        if not (sees and _ENCODERS.fullmatch(kind.__name__)) or config.is_encoder_decoder:
            raise InputError(
                f"{name} is a {kind.__name__}, no image encoder or classifier. {OTHERWISE}"
            )
        if hasattr(config, "mask_ratio"):  # A masked autoencoder would drop random patches.
            config.mask_ratio = 0.0
        # A checkpoint could otherwise name an attention kernel to download and run.
        attention = "sdpa" if kind._supports_sdpa else "eager"
        options = {"config": config, "attn_implementation": attention, "use_safetensors": True}
        options |= {"dtype": "float32", "output_loading_info": True, **safely}
        module, found = kind.from_pretrained(folder, **options)
        if found["missing_keys"] and all("pooler" in key for key in found["missing_keys"]):
            module, found = kind.from_pretrained(folder, add_pooling_layer=False, **options)
    for what in ("missing", "unexpected"):
        if keys := found[f"{what}_keys"]:
            raise ValueError(f"{min(keys)} is {what}")
    return module


def _from_timm(module: Any, x: Any, for_logits: bool) -> Any:
    if for_logits or not module.num_classes:
        return module(x).flatten(1)
    return module.forward_head(module.forward_features(x), pre_logits=True).flatten(1)


def _classifies(module: Any) -> bool:
    return "ForImageClassification" in type(module).__name__ and module.config.num_labels > 0


def _from_transformers(module: Any, x: Any, for_logits: bool) -> Any:
    if for_logits:
        return module(pixel_values=x, return_dict=True).logits
    if _classifies(module):
        return _classified(module, x)
    if hasattr(module, "get_image_features"):
        found = module.get_image_features(pixel_values=x)
    else:
        whole = "WithProjection" in type(module).__name__
        found = (module if whole else module.base_model)(pixel_values=x, return_dict=True)
    if not isinstance(found, dict):
        return found.flatten(1)
    for name in ("image_embeds", "pooler_output", "cls_token_value"):
        if found.get(name) is not None:
            return found[name].flatten(1)
    last = found["last_hidden_state"]
    if last.ndim == 4:
        return last.mean((2, 3))
    has_token = any("cls_token" in name for name, _ in module.named_parameters())
    return last[:, 0] if has_token else last.mean(1)


def _classified(module: Any, x: Any) -> Any:
    """What the layer that gives the logits reads."""
    classes, read = module.config.num_labels, []
    layers = [each for each in module.modules() if getattr(each, "out_features", 0) == classes]
    with layers[-1].register_forward_pre_hook(lambda _, given: read.append(given[0])):
        module(pixel_values=x)
    return read[-1].flatten(1)


@dataclasses.dataclass(frozen=True)
class _Flipped:
    """For a network that takes blue first."""

    call: Any

    def __call__(self, module: Any, x: Any, for_logits: bool) -> Any:
        return self.call(module, x.flip(1), for_logits)
