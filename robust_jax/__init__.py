"""Measure and train the adversarial robustness of encoders without labels."""

import importlib
from typing import TYPE_CHECKING, Any

from ._attacks.pgd import pgd
from ._information.attacked import AttackedMI, attacked_mi
from ._information.bounds import Mine, donsker_varadhan, infonce, mine, sample_negatives
from ._threat import Ball

if TYPE_CHECKING:
    from . import nets
    from ._estimators.estimate import MutualInformation, estimate_mi
    from ._estimators.vulnerability import Vulnerability, vulnerability
    from ._runs.model import Model, load
    from ._training.encoder import TrainedEncoder, train_encoder
    from ._training.heads import TrainedHead, train_head
    from ._training.loop import TrainingError

__version__ = "0.1.0"

__all__ = [
    "AttackedMI",
    "Ball",
    "Mine",
    "Model",
    "MutualInformation",
    "TrainedEncoder",
    "TrainedHead",
    "TrainingError",
    "Vulnerability",
    "attacked_mi",
    "donsker_varadhan",
    "estimate_mi",
    "infonce",
    "load",
    "mine",
    "nets",
    "pgd",
    "sample_negatives",
    "train_encoder",
    "train_head",
    "vulnerability",
]

# These need Flax and Optax, which load on first use.
_LAZY = {
    "Model": "_runs.model",
    "MutualInformation": "_estimators.estimate",
    "TrainedEncoder": "_training.encoder",
    "TrainedHead": "_training.heads",
    "TrainingError": "_training.loop",
    "Vulnerability": "_estimators.vulnerability",
    "estimate_mi": "_estimators.estimate",
    "load": "_runs.model",
    "train_encoder": "_training.encoder",
    "train_head": "_training.heads",
    "vulnerability": "_estimators.vulnerability",
}


def __getattr__(name: str) -> Any:
    if name == "nets":
        return importlib.import_module(".nets", __name__)
    if name in _LAZY:
        return getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
