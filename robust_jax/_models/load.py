"""Loading a trained encoder with one of its heads."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._callables import STATIC, Encode
from .._checks import check_choice, is_concrete
from .._data.attacker import make_ball
from .._meshes import off_the_mesh
from .._messages import InputError
from .._scaling import Scaler
from .._store.claims import RUN, command
from .._store.files import read_arrays, read_json
from .._threat import Ball
from .._training.adopted import adopt, with_weights
from .._training.heads import Classifier
from .._training.modules import Bound
from . import program
from .description import encoder_module, head_modules, weights_path

ENCODERS = ("robust", "infomax")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A trained model. Its functions take a batch of floats in the scale that the run reported.

    Images are (n, height, width, channels), usually in [0, 1]. Rows are in their own units.

    Attributes:
        encode: Inputs to codes. For a `nets.Encoder`, `encode(x, layer=2)` gives that layer.
        logits: Inputs to logits. If the run had no labels, calling it raises a `ValueError`.
        ball: The attacker that the run trained against.
        labels: The label that each logit stands for.
    """

    encode: Callable[..., Array]
    logits: Encode
    ball: Ball
    labels: tuple[int | str, ...] = dataclasses.field(default=(), metadata=STATIC)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class _Checked:
    """Rejects inputs that the network would silently misread."""

    function: Any
    shape: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    # How far outside [0, 1] is plausible, for a model of pixels.
    slack: float | None = dataclasses.field(metadata=STATIC)

    @property
    def unchecked(self) -> Any:
        return self.function

    def __call__(self, x: ArrayLike, **options: Any) -> Array:
        pixels = self.slack is not None and is_concrete(x)
        if pixels and np.any(np.abs(np.asarray(x) - 0.5) > 0.5 + (self.slack or 0)):
            raise InputError(
                f"This model takes pixels in [0, 1], but these run from {np.min(x)} to "
                f"{np.max(x)}. Rescale them: divide 8-bit images by 255, or the digits by 16."
            )
        x = jnp.asarray(x)
        # A convolution's layer takes images of any size.
        checked = -1 if options.get("layer") else 0
        if x.shape[1:][checked:] != self.shape[checked:] or not jnp.issubdtype(
            x.dtype, jnp.floating
        ):
            raise InputError(
                f"This model takes floats of shape (n, {', '.join(map(str, self.shape))}), "
                f"not {x.dtype} of shape {x.shape}. Reshape or convert them."
            )
        return self.function(x, **options)


def _no_logits(x: Array) -> Array:
    raise InputError(
        "This run had no labels, or was saved without heads. Use encode, or train_head."
    )


def read_run(folder: Path) -> dict[str, Any]:
    """The run.json of a training run."""
    if not (folder / RUN).is_file():
        lacks = f"has no {RUN}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {lacks}. Give a folder that robust-jax train or save wrote.")
    writer = command(read_json(folder / RUN, "settings")["settings"])
    if writer not in ("train", "save"):
        raise InputError(
            f"{folder} holds the results of {writer}, and no model. Give the --out folder of "
            "robust-jax train, or one of an experiment's models."
        )
    return read_json(folder / RUN, "settings", "model")


@off_the_mesh
def load(
    run_folder: str | os.PathLike[str],
    *,
    head: str | None = None,
    encoder: str = "robust",
    like: Encode | None = None,
) -> Model:
    """Loads a model from a folder that `robust-jax train` or `save` wrote. No code in it is run.

    Args:
        run_folder: That folder.
        head: "mlp" (the default) or "linear", trained under attack, or "mlp_standard" or
            "linear_standard", trained on clean inputs. After `save`, a name given to it; the
            default is "mlp" or else the first.
        encoder: "robust", or "infomax" for the baseline. After `train --from`, "original" is the
            model before hardening, and the heads are "linear" and the original's "probe".
        like: For a hardened model of your own, the model that it started from. `encode` is then a
            model of the same kind with the new weights, in place of the stored program.

    Examples:
        >>> model = rj.load("runs/digits", head="linear")  # After robust-jax train.
        >>> print(model.logits(jnp.zeros((4, 8, 8, 1))).shape, model.ball.radius)
        (4, 10) 0.1
    """
    folder = Path(run_folder).expanduser()
    run, path = read_run(folder), weights_path(folder, encoder)
    check_choice(
        "encoder", encoder, ("robust", "original") if "from" in run["settings"] else ENCODERS
    )
    if not path.is_file():
        raise InputError(f"{path} is missing. Repeat the command or call that was to write it.")
    arrays = jax.tree.map(jnp.asarray, read_arrays(path))
    try:
        settings, model = run["settings"], run["model"]
        ball = make_ball(
            settings["norm"], settings["radius"], settings["bounds"], model.get("units")
        )
        slack = None
        if model.get("pixels", True):
            slack = 0.9 + (0 if settings["bounds"] == [0, 1] else float(np.max(ball.radius)))
        shape = tuple(model["input_shape"])
        encode = _encoder(folder, model, arrays.get("encoder", {}), like)
        logits: Encode = jax.tree_util.Partial(_no_logits)
        classes, heads = model["classes"], head_modules(model)
        if heads:
            head = ("mlp" if "mlp" in heads else next(iter(heads))) if head is None else head
            check_choice("head", head, heads)
            stored = arrays["heads"][head]
            top = Bound(heads[head], stored["variables"])
            logits = _Checked(Classifier(encode, Scaler(**stored["scaler"]), top), shape, slack)
        labels = tuple(model.get("labels", range(classes))) if heads else ()
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} and {RUN} do not describe a model ({error!r}). Restore both from a copy."
        ) from None
    return Model(_Checked(encode, shape, slack) if like is None else encode, logits, ball, labels)


def _encoder(folder: Path, model: dict[str, Any], variables: Any, like: Encode | None) -> Encode:
    if like is None:
        if model.get("network") == "program":
            return program.read(folder, variables["params"])
        return Bound(encoder_module(model), variables).folded()
    own = adopt(like, None)
    if jax.tree.map(jnp.shape, own.variables["params"]) != jax.tree.map(
        jnp.shape, variables["params"]
    ):
        raise InputError(f"like has other weights than {folder}. Give the model that was hardened.")
    return with_weights(own, {**own.variables, **variables})
