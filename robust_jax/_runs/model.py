"""Saving a trained encoder with its heads, and loading it back."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._callables import STATIC, Encode
from .._checks import check_choice, is_concrete
from .._scaling import Scaler
from .._threat import Ball
from .._training.encoder import TrainedEncoder
from .._training.heads import Classifier, TrainedHead
from .._training.modules import Bound
from ..nets import Encoder, LinearHead, MLPHead
from .folder import RUN, command, read_arrays, read_json, write_arrays

ENCODERS = ("robust", "infomax")
HEADS = ("mlp", "linear", "mlp_standard", "linear_standard")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A trained model. Its functions take images (n, height, width, channels) in [0, 1].

    Attributes:
        encode: Images to codes.
        logits: Images to logits.
        ball: The attacker that the run trained against.
    """

    encode: Encode
    logits: Encode
    ball: Ball


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class _OnImages:
    """Rejects inputs that the network would silently misread."""

    function: Encode
    shape: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    slack: float = dataclasses.field(metadata=STATIC)  # How far outside [0, 1] is plausible.

    def __call__(self, x: ArrayLike) -> Array:
        if is_concrete(x) and np.any(np.abs(np.asarray(x) - 0.5) > 0.5 + self.slack):
            raise ValueError(
                f"This model takes pixels in [0, 1], but these run from {np.min(x)} to "
                f"{np.max(x)}. Rescale them: divide 8-bit images by 255, or the digits by 16."
            )
        x = jnp.asarray(x)
        if x.shape[1:] != self.shape or not jnp.issubdtype(x.dtype, jnp.floating):
            raise ValueError(
                f"This model takes floats in [0, 1] of shape (n, {str(self.shape)[1:]}, "
                f"not {x.dtype} of shape {x.shape}. Reshape or rescale the images."
            )
        return self.function(x)


def head_module(name: str, classes: int, hidden: int = MLPHead.hidden) -> nn.Module:
    return MLPHead(classes, hidden) if name.startswith("mlp") else LinearHead(classes)


def describe(encoder: Encoder, input_shape: tuple[int, ...], classes: int) -> dict[str, Any]:
    """What `load` needs to rebuild the networks, whatever the defaults later become."""
    names = "width", "hidden", "features", "batch_norm", "centred"
    sizes = {name: getattr(encoder, name) for name in names}
    return {
        "encoder": sizes,
        "input_shape": input_shape,
        "classes": classes,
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
    if not (folder / RUN).is_file():
        raise ValueError(f"{folder} has no {RUN}. Give the --out folder of robust-jax train.")
    writer = command(read_json(folder / RUN, "settings")["settings"])
    if writer != "train":
        raise ValueError(
            f"{folder} holds the results of {writer}, and no model. Give the --out folder of "
            "robust-jax train."
        )
    run = read_json(folder / RUN, "settings", "model")
    path = weights_path(folder, encoder)
    if not path.is_file():
        raise ValueError(f"{path} is missing. Repeat the run's train command to finish it.")
    arrays = jax.tree.map(jnp.asarray, read_arrays(path))
    try:
        settings, sizes, stored = run["settings"], run["model"], arrays["heads"][head]
        encode = Bound(Encoder(**sizes["encoder"]), arrays["encoder"])
        top = Bound(head_module(head, sizes["classes"], sizes["head_hidden"]), stored["variables"])
        logits = Classifier(encode, Scaler(**stored["scaler"]), top)
        ball = Ball(settings["norm"], settings["radius"], bounds=settings["bounds"])
        shape = tuple(sizes["input_shape"])
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} and {RUN} do not describe a model ({error!r}). Restore both from a copy."
        ) from None
    slack = 0.9 + (0 if ball.bounds == (0, 1) else ball.radius)
    return Model(_OnImages(encode, shape, slack), _OnImages(logits, shape, slack), ball)
