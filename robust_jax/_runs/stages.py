"""The stages of the main job, which the command and the experiments share."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from .._attacks.accuracy import robust_accuracy
from .._callables import Encode
from .._data.dataset import Dataset
from .._data.files import note
from .._estimators.vulnerability import vulnerability
from .._training.classifier import train_classifier
from .._training.controls import pca_encoder, random_encoder
from .._training.encoder import TrainedEncoder, train_encoder
from .._training.heads import Classifier, TrainedHead, train_head
from .._training.loop import Collapse, Progress
from .._training.presets import get_preset
from ..nets import MLPCritic
from .checkpoints import Checkpoint
from .networks import head_module, standardised
from .progress import progress_bar
from .settings import Settings

CODE_SIZE = 64
_CRITIC_EXAMPLES = 10_000


def key(settings: Settings, stage: int) -> Array:
    """The same for every encoder, so that they share initial weights, batches and attacks."""
    return jax.random.fold_in(jax.random.key(settings.seed), stage)


def _training_options(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in ("preset", "attack_steps", "step_fraction")}


@contextlib.contextmanager
def _tracked(label: str, stem: Path | None, stage: str) -> Iterator[Progress]:
    """With a `stem`, training keeps a checkpoint at STEM-STAGE.npz and resumes from it."""
    with progress_bar(label) as progress:
        yield Checkpoint(Path(f"{stem}-{stage}.npz"), progress) if stem else progress


def fit_encoder(
    label: str, objective: str, settings: Settings, data: Dataset, stem: Path | None = None
) -> TrainedEncoder:
    scaled = settings.scaling and objective in ("worst_case", "infomax")
    with _tracked(f"{label}: encoder", stem, "encoder") as progress:
        return train_encoder(
            key(settings, 0),
            data.x_train,
            settings.training_ball,
            encoder=settings.encoder,
            steps=settings.steps,
            objective=objective,
            beta=settings.beta if objective == "worst_case" else None,
            critic=standardised(MLPCritic(), settings.scaling) if scaled else None,
            labels=data.y_train if objective == "supervised" else None,
            mirror=settings.mirror,
            bfloat16=settings.bfloat16,
            neighbours=settings.neighbours if objective == "neighbour" else None,
            temperature=settings.temperature if objective == "neighbour" else None,
            progress=progress,
            **_training_options(settings),
        )


def make_encoder(label: str, name: str, settings: Settings, data: Dataset) -> Encode:
    """`name` is an objective, or one of the controls "random" and "pca"."""
    if name == "random":
        return random_encoder(key(settings, 0), settings.encoder, data.x_train)
    if name == "pca":
        return pca_encoder(data.x_train, CODE_SIZE)
    try:
        return fit_encoder(label, name, settings, data).encode
    except Collapse as error:
        # In a comparison of encoders that is a result.
        note(f"{label}: {error} It is scored as it is.")
        assert error.encode
        return error.encode


def fit_classifier(
    label: str, body: nn.Module, head: nn.Module, settings: Settings, data: Dataset
) -> Classifier:
    """Trains both with labels. At radius 0 that is standard training."""
    preset = get_preset(settings.preset, len(data.x_train)).overridden(
        objective="supervised",
        steps=settings.steps,
        attack_steps=settings.attack_steps,
        step_fraction=settings.step_fraction,
    )
    with progress_bar(f"{label}: classifier") as progress:
        return train_classifier(
            key(settings, 0),
            body,
            head,
            data.x_train,
            data.y_train,
            settings.training_ball,
            preset,
            mirror=settings.mirror,
            bfloat16=settings.bfloat16,
            progress=progress,
        )


def fit_heads(
    label: str,
    encode: Encode,
    names: Iterable[str],
    settings: Settings,
    data: Dataset,
    stem: Path | None = None,
) -> dict[str, TrainedHead]:
    heads = {}
    for name in names:
        with _tracked(f"{label}: {name} head", stem, name) as progress:
            heads[name] = train_head(
                key(settings, 1),
                encode,
                data.x_train,
                data.y_train,
                None if name.endswith(("_standard", "_stopped")) else settings.ball,
                head=head_module(name, data.classes),
                steps=settings.head_steps,
                stop_early=settings.ball if name.endswith("_stopped") else None,
                progress=progress,
                **_training_options(settings),
            )
    return heads


def measure_accuracy(
    label: str, logits: Encode, settings: Settings, data: Dataset
) -> dict[str, Any]:
    with progress_bar(f"{label} under attack") as progress:
        result = robust_accuracy(
            key(settings, 2),
            logits,
            data.x_test,
            data.y_test,
            settings.ball,
            pgd_steps=settings.pgd_steps,
            pgd_step_size=settings.pgd_step_size * np.asarray(settings.units or 1.0),
            progress=progress,
        )
    return {
        name: getattr(result, name) for name in ("clean", "pgd", "robust", "interval", "masked")
    }


def measure_information(
    label: str, encode: Encode, settings: Settings, data: Dataset
) -> dict[str, Any]:
    with progress_bar(f"{label}: information") as progress:
        result = vulnerability(
            key(settings, 3),
            encode,
            data.x_train[:_CRITIC_EXAMPLES],
            settings.ball,
            held_out=data.x_test,
            steps=settings.critic_steps,
            progress=progress,
        )
    return dataclasses.asdict(result)
