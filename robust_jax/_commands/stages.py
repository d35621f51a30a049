"""The stages that the train and audit commands share."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from .._attacks.accuracy import RobustAccuracy, robust_accuracy
from .._callables import UNCHANGED, Encode
from .._estimators.vulnerability import vulnerability
from .._messages import TrainingError
from .._store.files import remove
from .._training.heads import Classifier, train_head
from ..recipes import Recipe
from .frame import Run

_STAGES = ("encoder", "head", "accuracy", "information", "examples", "features")
_CRITIC_EXAMPLES, _CRITIC_VALUES = 10_000, 2**27


def key(run: Run, stage: str) -> Array:
    """The same for every encoder, so that they share initial weights, batches and attacks."""
    return jax.random.fold_in(jax.random.key(run.settings["seed"]), _STAGES.index(stage))


def stopped(run: Run, error: TrainingError, checkpoints: str) -> TrainingError:
    """The error, naming the last of these checkpoints if training diverged."""
    if error.encode:
        remove(
            run.folder, checkpoints
        )  # A collapse is of no use, and would keep other settings out.
        return error
    kept = max(run.folder.glob(checkpoints), key=lambda p: p.stat().st_mtime, default=None)
    return TrainingError(f"{error} The last good checkpoint is {kept}.") if kept else error


def fit_head(
    run: Run,
    label: str | None,
    encode: Encode,
    head: nn.Module,
    recipe: Recipe,
    *,
    standard: bool = False,
    checkpoint: Path | None = None,
) -> Classifier:
    examples = recipe.data.x_train, recipe.data.y_train
    return train_head(
        key(run, "head"),
        encode,
        *examples,
        None if standard else recipe.ball,
        head=head,
        progress=run.progress(label) if label else None,
        checkpoint=checkpoint,
        **recipe.head,
    ).logits


def measure_accuracy(run: Run, label: str | None, logits: Encode, recipe: Recipe) -> dict[str, Any]:
    found = robust_accuracy(
        key(run, "accuracy"),
        logits,
        recipe.data.x_test,
        recipe.data.y_test,
        recipe.ball,
        progress=run.progress(f"{label} under attack") if label else None,
        **recipe.accuracy,
    )
    return figures(found)


def figures(found: RobustAccuracy) -> dict[str, Any]:
    return {name: getattr(found, name) for name in ("clean", "pgd", "robust", "interval", "masked")}


def on_raw_inputs(run: Run, head: nn.Module, recipe: Recipe, quiet: bool = False) -> dict[str, Any]:
    """The baseline: the accuracy of a head that is trained under attack with no encoder."""
    label = None if quiet else "raw inputs: head"
    return measure_accuracy(run, label, fit_head(run, label, UNCHANGED, head, recipe), recipe)


def for_critics(recipe: Recipe) -> Recipe:
    """With the examples that information is measured on. Critics hold them several times over."""
    data, values = recipe.data, math.prod(recipe.data.shape)
    most = min(_CRITIC_EXAMPLES, _CRITIC_VALUES // values)
    data = dataclasses.replace(data, x_train=data.x_train[:most], y_train=data.y_train[:most])
    return dataclasses.replace(recipe, data=data.first_tests(_CRITIC_VALUES // values))


def measure_information(run: Run, label: str, encode: Encode, recipe: Recipe) -> dict[str, Any]:
    data = for_critics(recipe).data
    found = vulnerability(
        key(run, "information"),
        encode,
        data.x_train,
        recipe.ball,
        held_out=data.x_test,
        progress=run.progress(f"{label}: information"),
        **recipe.information,
    )
    return dataclasses.asdict(found)
