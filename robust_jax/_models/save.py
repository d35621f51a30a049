"""Saving a trained encoder with its heads."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._backend.batches import in_batches
from .._core.arrays import agree
from .._core.callables import as_traced
from .._core.meshes import off_the_mesh
from .._core.messages import InputError
from .._core.threat import Ball, check_points
from .._data import seen
from .._data.dataset import Dataset
from .._pytorch.model import host_of
from .._store.claims import environment, occupy
from .._store.files import write_arrays
from .._training.adopted import Adopted
from .._training.classifier import TrainedClassifier
from .._training.encoder import TrainedEncoder
from .._training.heads import Classifier, TrainedHead
from .._training.modules import Bound
from ..nets import LinearHead
from . import program
from .description import PROGRAM, describe_model, weights_path


@off_the_mesh
def save(
    run_folder: str | os.PathLike[str],
    trained: TrainedEncoder | TrainedClassifier,
    *,
    ball: Ball,
    heads: TrainedHead | Mapping[str, TrainedHead] | None = None,
    data: Dataset | None = None,
) -> None:
    """Writes a run folder that `load` and `robust-jax audit` open.

    A run folder holds no code, so a Linen module must be one of `nets`. A model that started from
    its own weights is stored as a `jax.export` program. The folder must be new or
    empty, or hold this very model: nothing is overwritten.

    Args:
        run_folder: Where to write.
        trained: From `train_encoder` or `train_classifier`.
        ball: The attacker to score the model with.
        heads: From `train_head` on this encoder, by the names that `load` is to know them by. A
            single head, and a classifier's own, is named "mlp" or "linear". Heads that were
            trained under `noise` load as smoothed models.
        data: What it was trained on. With it the folder has the labels, the columns and the
            pixels' scale, and an audit finds the data again.

    Examples:
        >>> key, ball = jax.random.key(0), rj.Ball("linf", 0.1, bounds=None)
        >>> y = np.arange(100) % 2
        >>> x = np.eye(2)[y] + np.random.default_rng(0).normal(0, 0.05, (100, 2))
        >>> trained = rj.train_encoder(key, x, ball, steps=50)
        >>> head = rj.train_head(key, trained.encode, x, y, ball, steps=50)
        >>> rj.save("runs/mine", trained, ball=ball, heads=head)
        >>> print(np.allclose(rj.load("runs/mine").logits(x), head.logits(x)))
        True
    """
    if not isinstance(trained, TrainedEncoder | TrainedClassifier) or trained.module is None:
        raise InputError(
            "trained must be the result of train_encoder or train_classifier. Pass the result of "
            "train_head as heads."
        )
    shape = trained.shape or (data and data.shape)
    if not shape or (data and data.shape != shape):
        raise InputError(f"The model takes examples of shape {shape}. Pass the data that it had.")
    unbounded = ball
    if isinstance(ball, Ball):
        unbounded = Ball.tree_unflatten(ball.norm, (ball.radius, None, ball.fixed))
    check_points("an example", np.zeros((2, *shape)), unbounded)
    variables, tops = trained.variables, _classifiers(trained, heads, shape, data)
    if isinstance(trained, TrainedClassifier):
        variables = variables["encoder"]
    modules = {name: top.head.module for name, top in tops.items()}
    adopted = isinstance(trained.module, Adopted) or bool(host_of(trained.module))
    model = describe_model(trained.module, modules, shape, data, adopted)
    if tops and data and model["classes"] != data.classes:
        raise InputError(
            f"The heads have {model['classes']} classes, and {data.name} has {data.classes}. Pass "
            "the data that they were trained on, or none."
        )
    threat, model["fixed"] = _threat(ball, data)
    settings = {"command": "save", "data": data and data.name, **threat}
    settings |= _noise(trained, heads)
    model["units"] = data.deviations if data and settings["scale"] == "sd" else None
    programs = program.to_store(Bound(trained.module, variables), _some(shape, data), model)
    if model["network"] == PROGRAM:
        variables = program.arguments(variables)
    arrays = weights(variables, trained.history, tops)
    settings |= {"heads": [*tops], "weights_sha256": digest(arrays)}
    folder, source = Path(run_folder).expanduser(), data and data.source
    with occupy(folder, {"settings": settings, **environment(), "model": model, "source": source}):
        if programs:
            write_arrays(folder / program.FILE, programs)
        seen.write(folder, _records(trained, heads, data))
        write_arrays(weights_path(folder, "robust"), arrays)


def _given(heads: Any) -> list[TrainedHead]:
    return [heads] if isinstance(heads, TrainedHead) else [*(heads or {}).values()]


def _noise(trained: Any, heads: Any) -> dict[str, Any]:
    """The setting that makes `load` smooth the heads."""
    own = {None} if isinstance(trained, TrainedClassifier) else set()
    noises = own | {head._noise for head in _given(heads)}
    if len(noises) > 1:
        raise InputError("The heads were trained under different noise. Give each its own folder.")
    return {"noise": noises.pop()} if any(noises) else {}


def _some(shape: tuple[int, ...], data: Dataset | None) -> np.ndarray:
    return data.x_train[:8] if data else np.random.default_rng(0).random((8, *shape), np.float32)


def _records(trained: Any, heads: Any, data: Dataset | None) -> list[seen.Seen]:
    """Whatever any part was trained on, which need not be the data's training set."""
    known = [seen.Seen.of_data(data)] if data else []
    own = (record for part in (trained, *_given(heads)) for record in part._seen)
    return known + [record for record in own if not known or record.trained != known[0].trained]


def digest(arrays: Any) -> str:
    found = hashlib.sha256()
    for leaf in jax.tree.leaves(arrays):
        found.update(np.asarray(leaf).tobytes())
    return found.hexdigest()


def weights(variables: Any, history: Any, heads: dict[str, Classifier]) -> dict[str, Any]:
    """The content of an encoder's file."""
    tops = {n: {"variables": t.head.variables, "scaler": vars(t.scaler)} for n, t in heads.items()}
    return {"encoder": variables, "history": history, "heads": tops}


def _threat(ball: Ball, data: Dataset | None) -> tuple[dict[str, Any], Any]:
    """Its settings, and the features that it fixes."""
    fixed = ball.fixed
    radius, scale = ball.radius, None if data and data.pixels else "own"
    if data and data.is_table and np.shape(radius) == data.shape and any(data.deviations):
        free = ~np.array(data.fixed or False)
        for name, units in (
            ("sd", free * np.array(data.deviations)),
            ("own", free * np.ones(data.shape)),
        ):
            count = float(f"{ball.radius[np.argmax(units)] / (units.max() or 1):.12g}")
            if np.allclose(ball.radius, count * units, rtol=1e-10, atol=0):
                radius, scale, fixed = count, name, data.fixed
                break
    return {"norm": ball.norm, "radius": radius, "bounds": ball.bounds, "scale": scale}, fixed


def _classifiers(
    trained: TrainedEncoder | TrainedClassifier,
    heads: Any,
    shape: tuple[int, ...],
    data: Dataset | None,
) -> dict[str, Classifier]:
    def usual(logits: Classifier) -> str:
        return "linear" if isinstance(logits.head.module, LinearHead) else "mlp"

    found = (
        {usual(trained.logits): trained.logits} if isinstance(trained, TrainedClassifier) else {}
    )
    given = {usual(heads.logits): heads} if isinstance(heads, TrainedHead) else heads or {}
    if not isinstance(given, Mapping) or not all(
        isinstance(h, TrainedHead) for h in given.values()
    ):
        raise InputError("heads must be the result of train_head, or a dictionary of such results.")
    x = _some(shape, data)
    for name, head in given.items():
        if name in found:
            raise InputError(
                f"The classifier's own head is named {name!r}. Give this one another name, as in "
                "heads={'probe': head}."
            )
        if not re.fullmatch(r"[\w.-]+", str(name)):
            raise InputError(f"Give the head {name!r} a name of letters, digits, _, . and -.")
        own, its = (in_batches(as_traced(f), x) for f in (trained.encode, head.logits.encode))
        if not agree(own, its, 1e-3):
            raise InputError(
                f"The head {name!r} was trained on another encoder. Save it with that."
            )
        found[str(name)] = head.logits
    return found
