"""Saving a trained encoder with its heads, and loading it back."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._callables import STATIC, Encode
from .._checks import check_choice, is_concrete
from .._data.dataset import Dataset
from .._scaling import Scaler
from .._threat import Ball
from .._training.encoder import TrainedEncoder
from .._training.heads import Classifier, TrainedHead
from .._training.modules import Bound
from ..nets import MLPHead
from .folder import RUN, command, read_arrays, read_json, write_arrays
from .networks import build_encoder, head_module
from .settings import Settings
from .threat import make_ball

ENCODERS = ("robust", "infomax")
HEADS = ("mlp", "linear", "mlp_standard", "linear_standard")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A trained model. Its functions take a batch of floats in the scale that the run reported.

    Images are (n, height, width, channels), usually in [0, 1]. Rows are in their own units.

    Attributes:
        encode: Inputs to codes.
        logits: Inputs to logits. If the run had no labels, calling it raises a `ValueError`.
        ball: The attacker that the run trained against.
        labels: The label that each logit stands for.
    """

    encode: Encode
    logits: Encode
    ball: Ball
    labels: tuple[int | str, ...] = dataclasses.field(default=(), metadata=STATIC)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class _Checked:
    """Rejects inputs that the network would silently misread."""

    function: Encode
    shape: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    # How far outside [0, 1] is plausible, for a model of pixels.
    slack: float | None = dataclasses.field(metadata=STATIC)

    def __call__(self, x: ArrayLike) -> Array:
        pixels = self.slack is not None and is_concrete(x)
        if pixels and np.any(np.abs(np.asarray(x) - 0.5) > 0.5 + (self.slack or 0)):
            raise ValueError(
                f"This model takes pixels in [0, 1], but these run from {np.min(x)} to "
                f"{np.max(x)}. Rescale them: divide 8-bit images by 255, or the digits by 16."
            )
        x = jnp.asarray(x)
        if x.shape[1:] != self.shape or not jnp.issubdtype(x.dtype, jnp.floating):
            raise ValueError(
                f"This model takes floats of shape (n, {', '.join(map(str, self.shape))}), "
                f"not {x.dtype} of shape {x.shape}. Reshape or convert them."
            )
        return self.function(x)


def _no_logits(x: Array) -> Array:
    raise ValueError("This run had no labels, so it has no heads. Use encode, or train_head.")


def describe(settings: Settings, data: Dataset) -> dict[str, Any]:
    """What `load` needs to rebuild the model."""
    return {
        **settings.network,
        "input_shape": data.shape,
        "columns": data.columns,
        "units": settings.units,
        "pixels": data.pixels,
        "classes": data.classes,
        "labels": data.labels,
        "head_hidden": MLPHead.hidden,
    }


def weights_path(folder: Path, encoder: str) -> Path:
    return folder / f"{encoder}.npz"


def save(folder: Path, name: str, encoder: TrainedEncoder, heads: dict[str, TrainedHead]) -> None:
    stored = {
        key: {"variables": head.variables, "scaler": vars(head.logits.scaler)}
        for key, head in heads.items()
    }
    tree = {"encoder": encoder.variables, "history": encoder.history, "heads": stored}
    write_arrays(weights_path(folder, name), tree)


def read_run(folder: Path) -> dict[str, Any]:
    """The run.json of a training run."""
    if not (folder / RUN).is_file():
        raise ValueError(f"{folder} has no {RUN}. Give the --out folder of robust-jax train.")
    writer = command(read_json(folder / RUN, "settings")["settings"])
    if writer != "train":
        raise ValueError(
            f"{folder} holds the results of {writer}, and no model. Give the --out folder of "
            "robust-jax train."
        )
    return read_json(folder / RUN, "settings", "model")


def load(
    run_folder: str | os.PathLike[str], *, head: str | None = None, encoder: str = "robust"
) -> Model:
    """Loads a model from a folder that `robust-jax train` wrote. No code in it is run.

    Args:
        run_folder: The command's `--out`.
        head: "mlp" (the default) or "linear", trained under attack, or "mlp_standard" or
            "linear_standard", trained on clean inputs.
        encoder: "robust", or "infomax" for the baseline.
    """
    head = "mlp" if head is None else head
    check_choice("head", head, HEADS)
    check_choice("encoder", encoder, ENCODERS)
    folder = Path(run_folder).expanduser()
    run, path = read_run(folder), weights_path(folder, encoder)
    if not path.is_file():
        raise ValueError(f"{path} is missing. Repeat the run's train command to finish it.")
    arrays = jax.tree.map(jnp.asarray, read_arrays(path))
    try:
        settings, model = run["settings"], run["model"]
        ball = make_ball(
            settings["norm"], settings["radius"], settings["bounds"], model.get("units")
        )
        slack = None
        if model.get("pixels", True):
            slack = 0.9 + (0 if ball.bounds == (0, 1) else ball.radius)
        encode = Bound(build_encoder(model), arrays["encoder"]).folded()
        shape = tuple(model["input_shape"])
        logits: Encode = jax.tree_util.Partial(_no_logits)
        if classes := model["classes"]:
            stored = arrays["heads"][head]
            top = Bound(head_module(head, classes, model["head_hidden"]), stored["variables"])
            logits = _Checked(Classifier(encode, Scaler(**stored["scaler"]), top), shape, slack)
        labels = tuple(model.get("labels", range(classes)))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} and {RUN} do not describe a model ({error!r}). Restore both from a copy."
        ) from None
    return Model(_Checked(encode, shape, slack), logits, ball, labels)
