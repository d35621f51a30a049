"""A checkpoint's files, from a folder or the Hugging Face Hub. Only JSON and safetensors."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from .._core.messages import InputError, needs
from .._store.files import write_bytes

CONFIG, WEIGHTS = "config.json", "model.safetensors"
PROCESSORS = "processor_config.json", "preprocessor_config.json"
_INDEX = f"{WEIGHTS}.index.json"

Tensors = dict[str, np.ndarray]


def locate(name: str | os.PathLike[str], weights: bool) -> Path:
    """The folder with its settings, and with `weights` its tensors too."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not isinstance(name, str) or folder.exists() or name.startswith((".", "/", "~")):
        raise InputError(f"{name} is not a folder. Give the one that holds {CONFIG} and {WEIGHTS}.")
    hub = needs("huggingface_hub", "hf")
    files = [CONFIG, *PROCESSORS, "adapter_config.json", "modules.json"]
    files += [WEIGHTS, _INDEX, "model-*.safetensors"] if weights else []
    try:
        return Path(hub.snapshot_download(name, allow_patterns=files))
    except (OSError, ValueError) as error:
        said = next(iter(str(error).strip().splitlines()), "").rstrip(".")
        raise InputError(
            f"{name} is no folder, and the Hugging Face Hub did not give it ({said}). Check the "
            "name and the network. A private or gated model needs HF_TOKEN."
        ) from None


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Save or download the model again."
        ) from None


def read_tensors(folder: Path, name: str) -> Tensors:
    safetensors, files = needs("safetensors", "hf"), {WEIGHTS}
    if (other := read_settings(folder / CONFIG).get("transformers_weights")) not in (None, WEIGHTS):
        raise InputError(f"{name} keeps its weights in {other}. Save it again in the usual way.")
    if (folder / _INDEX).is_file() and not (folder / WEIGHTS).is_file():
        files = {*read_settings(folder / _INDEX).get("weight_map", {}).values()}
    tensors: Tensors = {}
    for path in (folder / file for file in sorted(files)):
        if not path.is_file():
            raise InputError(
                f"{name} has no {path.name}, and pickled weights are never opened. Load it in "
                "PyTorch, then save it as safetensors or wrap it with rj.from_torch."
            )
        try:
            with safetensors.safe_open(path, "numpy") as file:
                tensors |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except (AttributeError, TypeError) as error:  # NumPy has no such type.
            raise InputError(
                f"{path} is quantised ({error}). Use the checkpoint that it was made from."
            ) from None
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Save or download it again.") from None
    return tensors


def write(
    folder: Path, config: dict[str, Any], processors: dict[str, Any], tensors: Tensors
) -> None:
    """In float32, since half precision would round away much of a change to the weights."""
    for part in (config, *(each for each in config.values() if isinstance(each, dict))):
        part.update({name: "float32" for name in ("dtype", "torch_dtype") if name in part})
    wide = {
        name: np.array(each, each.dtype if each.dtype.kind in "biu" else np.float32, order="C")
        for name, each in tensors.items()
    }
    for name, settings in {CONFIG: config, **processors}.items():
        write_bytes(folder / name, json.dumps(settings, indent=2).encode())
    write_bytes(folder / WEIGHTS, needs("safetensors.numpy", "hf").save(wide, {"format": "pt"}))
