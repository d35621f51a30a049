"""The stages that the train and audit commands share."""

import dataclasses
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from .._attacks.accuracy import RobustAccuracy, robust_accuracy
from .._callables import UNCHANGED, Encode
from .._estimators.vulnerability import vulnerability
from .._training.heads import Classifier, train_head
from ..recipes import Recipe
from .frame import Run

_STAGES = ("encoder", "head", "accuracy", "information", "examples", "features")
_CRITIC_EXAMPLES = 10_000


def key(run: Run, stage: str) -> Array:
    """The same for every encoder, so that they share initial weights, batches and attacks."""
    return jax.random.fold_in(jax.random.key(run.settings["seed"]), _STAGES.index(stage))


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


def measure_information(run: Run, label: str, encode: Encode, recipe: Recipe) -> dict[str, Any]:
    found = vulnerability(
        key(run, "information"),
        encode,
        recipe.data.x_train[:_CRITIC_EXAMPLES],
        recipe.ball,
        held_out=recipe.data.x_test,
        progress=run.progress(f"{label}: information"),
        **recipe.information,
    )
    return dataclasses.asdict(found)
