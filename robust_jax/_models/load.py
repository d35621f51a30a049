"""Loading a trained encoder with one of its heads."""

import contextlib
import contextvars
import dataclasses
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.callables import STATIC, Encode, is_torch
from .._core.checks import check_choice, check_count
from .._core.meshes import off_the_mesh
from .._core.messages import InputError, flag
from .._core.scaling import Scaler
from .._core.stochastic import Stochastic
from .._core.threat import Ball
from .._data.attacker import make_ball
from .._pytorch.model import from_torch, host_of
from .._store import claims
from .._store.claims import RUN
from .._store.files import read_arrays, read_json
from .._training.adopted import adopt, with_weights
from .._training.heads import Classifier
from .._training.modules import Bound
from . import program
from .description import PROGRAM, RAW, build, sizes_of, weights_path
from .inputs import Checked, Inputs, Origin
from .smoothed import DRAWS, LEAST_DRAWS, Smoothed

ENCODERS = ("robust", "infomax")
VALIDATION = "validation.json"
_NEVER_PROVED = "published-resnet", "published-transformer"  # And slow without Winograd's form.
_OPENED: contextvars.ContextVar[list[Path]] = contextvars.ContextVar("opened")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A trained model. Its functions take a batch of floats in the scale that the run reported.

    Images are (n, height, width, channels), usually in [0, 1]. Rows are in their own units.
    A model of a table also takes a DataFrame, as `prepare` does.

    Attributes:
        encode: Inputs to codes. For a `nets.Encoder`, `encode(x, layer=2)` gives that layer.
        logits: Inputs to logits. If the run had no labels, calling it raises a `ValueError`.
        ball: The attacker that the run trained against.
        labels: The label that each logit stands for.
        smoothed: After training under noise, the model that was proved. `logits` is then its vote,
            a `Stochastic` to call as `logits(key, x)`, and `smoothed.predict(key, x)` gives each
            class, or -1 where it abstains. `encode` adds no noise, and nothing is proved of it.
    """

    encode: Callable[..., Array]
    logits: Encode
    ball: Ball
    labels: tuple[int | str, ...] = dataclasses.field(default=(), metadata=STATIC)
    smoothed: Smoothed | None = None
    _inputs: Any = dataclasses.field(default=None, repr=False, kw_only=True, metadata=STATIC)

    def prepare(self, table: Any) -> np.ndarray:
        """The float32 inputs for a table's rows, by the run's decisions about each column.

        Args:
            table: A DataFrame or a dictionary of columns, matched by name. Or rows of the
                features, in the order that training had them.
        """
        return self._inputs.prepared(table)


def _no_logits(x: Array) -> Array:
    raise InputError(
        "This run had no labels, or was saved without heads. Use encode, or train_head."
    )


@contextlib.contextmanager
def noting_folders() -> Iterator[list[Path]]:
    """Lists the runs that are loaded meanwhile, however their models are then wrapped."""
    token = _OPENED.set([])
    try:
        yield _OPENED.get()
    finally:
        _OPENED.reset(token)


def read_run(folder: Path) -> dict[str, Any]:
    """The run.json of a training run."""
    if not (folder / RUN).is_file():
        lacks = f"has no {RUN}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {lacks}. Give a folder that robust-jax train or save wrote.")
    writer = claims.command(claims.read(folder / RUN)["settings"])
    if writer not in ("train", "save"):
        raise InputError(
            f"{folder} holds the results of {writer}, and no model. Give the --out folder of "
            "robust-jax train, or one of an experiment's models."
        )
    return claims.read(folder / RUN, "model")


@off_the_mesh
def load(
    run_folder: str | os.PathLike[str],
    *,
    head: str | None = None,
    encoder: str = "robust",
    like: Encode | None = None,
    draws: int | None = None,
) -> Model:
    """Loads a model from a folder that `robust-jax train` or `save` wrote. No code in it is run.

    Args:
        run_folder: That folder.
        head: "mlp" or "linear", trained under attack, or "mlp_standard" or "linear_standard",
            trained on clean inputs. After `save`, a name given to it. The default is the one that
            the run chose on validation examples, or else "mlp", or else the first.
        encoder: "robust", "infomax" for the baseline, or after a run on a labelled table "raw"
            for the robust linear model of its columns. After `train --from`, "original" is the
            model before hardening, and the heads are "linear" and the original's "probe".
        like: For a hardened model of your own, the model that it started from. `encode` is then a
            model of the same kind with the new weights, in place of the stored program. For a
            PyTorch module, `encode.to_torch()` then gives a hardened copy.
        draws: For a smoothed model, the votes for each input, by default 100. With more it
            abstains less often.

    Examples:
        >>> model = rj.load("runs/digits", head="linear")  # After robust-jax train.
        >>> print(model.logits(jnp.zeros((4, 8, 8, 1))).shape, model.ball.radius)
        (4, 10) 0.1
    """
    folder = Path(run_folder).expanduser()
    run, path = read_run(folder), weights_path(folder, encoder)
    hardened = "from" in run["settings"]
    raw = [RAW] if weights_path(folder, RAW).is_file() else []
    check_choice("encoder", encoder, [*(("robust", "original") if hardened else ENCODERS), *raw])
    if not path.is_file():
        raise InputError(f"{path} is missing. Repeat the command or call that was to write it.")
    arrays = jax.tree.map(jnp.asarray, read_arrays(path))
    try:
        settings, model = run["settings"], run["model"]
        if encoder == RAW:
            model = _of_the_columns(model)
        threat = settings["norm"], settings["radius"], settings["bounds"]
        ball = make_ball(*threat, model.get("units"), model.get("fixed"))
        slack = None
        if model["pixels"]:
            slack = 0.9 + (0 if settings["bounds"] == [0, 1] else float(np.max(ball.radius)))
        inputs, origin = Inputs.of(model, slack), Origin(folder.absolute())
        exact = model["network"] not in _NEVER_PROVED
        encode = _encoder(folder, model, arrays.get("encoder", {}), like)
        logits: Encode = jax.tree_util.Partial(_no_logits)
        heads = model["heads"]
        if heads:
            if head is None:
                head = headline(heads, validation(folder) if encoder == "robust" else {})
            check_choice("head", head, heads)
            stored = arrays["heads"][head]
            top = Bound(build(heads[head]), stored["variables"])
            classifier = Classifier(encode, Scaler(**stored["scaler"]), top)
            logits = Checked(classifier, inputs, exact, origin)
        labels = tuple(model["labels"]) if heads else ()
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} and {RUN} do not describe a model ({error!r}). Restore both from a copy."
        ) from None
    _OPENED.get([]).append(origin.folder)
    encode = Checked(encode, inputs, exact, origin) if like is None else encode
    smoothed = None
    if isinstance(logits, Checked) and (noise := settings.get("noise")):
        votes = DRAWS if draws is None else check_count(flag("draws"), draws, LEAST_DRAWS)
        smoothed = Smoothed(logits, noise, votes)
        logits = Stochastic(smoothed, draws=1)
    elif draws is not None:
        raise InputError(f"{folder} has no smoothed model. Leave out {flag('draws')}.")
    return Model(encode, logits, ball, labels, smoothed, _inputs=inputs)


def validation(folder: Path) -> dict[str, Any]:
    """The scores of the `heads`, if the run chose among them, and their standard `error`."""
    path = folder / VALIDATION
    return read_json(path, "heads") if path.is_file() else {"heads": {}}


def headline(heads: Collection[str], trial: dict[str, Any]) -> str:
    """The MLP, unless another head led it in this validation by more than a standard error."""

    def score(name: str) -> tuple[float, bool]:
        usual = name == "mlp"
        return trial.get("heads", {}).get(name, -1) + usual * trial.get("error", 0), usual

    return max(heads, key=score)


def _of_the_columns(model: dict[str, Any]) -> dict[str, Any]:
    heads = {"linear": model["heads"]["linear"]}
    return model | {
        "network": "linear",
        "sizes": {"features": None},
        "scaling": None,
        "heads": heads,
    }


def _encoder(folder: Path, model: dict[str, Any], variables: Any, like: Encode | None) -> Encode:
    if like is None:
        if reason := model.get("unconverted"):
            raise InputError(
                f"{folder} has no program, since its PyTorch module cannot be converted to JAX: "
                f"{reason}. Give the original to rj.load as like=, or use its hardened weights in "
                "PyTorch."
            )
        if model["network"] == PROGRAM:
            return program.read(folder, variables)
        return Bound(build(model), variables).folded()
    own = adopted_as_in(model, like)
    shapes = [jax.tree.map(jnp.shape, each["params"]) for each in (own.variables, variables)]
    if shapes[0] != shapes[1]:
        raise InputError(f"like has other weights than {folder}. Give the model that was hardened.")
    return with_weights(own, {**own.variables, **variables})


def adopted_as_in(model: dict[str, Any], like: Any) -> Bound:
    """`like`, taking its inputs as the PyTorch module of this description did."""
    if not (stored := model.get("torch")):
        return adopt(like, None)
    if is_torch(like):
        like = from_torch(like, channels_first=stored["channels_first"])
    own = adopt(like, None)
    if not (host := host_of(own.module)) or host.channels_first != stored["channels_first"]:
        raise InputError("The run had a PyTorch module. Give that module itself as like.")
    return dataclasses.replace(own, module=own.module.clone(**sizes_of(stored)))
