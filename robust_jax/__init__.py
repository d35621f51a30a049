"""Measure, train and bound adversarial robustness."""

import importlib
from typing import TYPE_CHECKING, Any

from ._attacks.pgd import pgd
from ._information.attacked import AttackedMI, attacked_mi
from ._information.bounds import Mine, donsker_varadhan, infonce, mine, sample_negatives
from ._threat import Ball

if TYPE_CHECKING:
    from . import nets
    from ._attacks.accuracy import RobustAccuracy, robust_accuracy
    from ._estimators.estimate import MutualInformation, estimate_mi
    from ._estimators.features import FeatureVulnerability, feature_vulnerability
    from ._estimators.vulnerability import Vulnerability, vulnerability
    from ._hardness.ceiling import AccuracyCeiling, accuracy_ceiling
    from ._hardness.distortion import distortion, ipm, mmd
    from ._hardness.floors import LossFloor, distortion_floor, ipm_floor, joint_defeat, loss_floor
    from ._hardness.losses import ProperLoss
    from ._information.fano import fano_limit
    from ._information.gaussian import GaussianVulnerability, gaussian_vulnerability
    from ._runs.model import Model, load
    from ._training.encoder import TrainedEncoder, train_encoder
    from ._training.heads import TrainedHead, train_head
    from ._training.loop import TrainingError
    from ._transport.efficiency import boost, boosting_rounds, contraction, mixup, monge_efficiency
    from ._transport.exact import exact_transport
    from ._transport.monge import MongeAdversary, monge_adversary
    from ._transport.problem import Transport
    from ._transport.sinkhorn import sinkhorn

__version__ = "0.1.0"

__all__ = [
    "AccuracyCeiling",
    "AttackedMI",
    "Ball",
    "FeatureVulnerability",
    "GaussianVulnerability",
    "LossFloor",
    "Mine",
    "Model",
    "MongeAdversary",
    "MutualInformation",
    "ProperLoss",
    "RobustAccuracy",
    "TrainedEncoder",
    "TrainedHead",
    "TrainingError",
    "Transport",
    "Vulnerability",
    "accuracy_ceiling",
    "attacked_mi",
    "boost",
    "boosting_rounds",
    "contraction",
    "distortion",
    "distortion_floor",
    "donsker_varadhan",
    "estimate_mi",
    "exact_transport",
    "fano_limit",
    "feature_vulnerability",
    "gaussian_vulnerability",
    "infonce",
    "ipm",
    "ipm_floor",
    "joint_defeat",
    "load",
    "loss_floor",
    "mine",
    "mixup",
    "mmd",
    "monge_adversary",
    "monge_efficiency",
    "nets",
    "pgd",
    "robust_accuracy",
    "sample_negatives",
    "sinkhorn",
    "train_encoder",
    "train_head",
    "vulnerability",
]

# These need SciPy, Flax, Optax, OTT or POT, which load on first use.
_LAZY = {
    "AccuracyCeiling": "_hardness.ceiling",
    "FeatureVulnerability": "_estimators.features",
    "GaussianVulnerability": "_information.gaussian",
    "LossFloor": "_hardness.floors",
    "Model": "_runs.model",
    "MongeAdversary": "_transport.monge",
    "MutualInformation": "_estimators.estimate",
    "ProperLoss": "_hardness.losses",
    "RobustAccuracy": "_attacks.accuracy",
    "TrainedEncoder": "_training.encoder",
    "TrainedHead": "_training.heads",
    "TrainingError": "_training.loop",
    "Transport": "_transport.problem",
    "Vulnerability": "_estimators.vulnerability",
    "accuracy_ceiling": "_hardness.ceiling",
    "boost": "_transport.efficiency",
    "boosting_rounds": "_transport.efficiency",
    "contraction": "_transport.efficiency",
    "distortion": "_hardness.distortion",
    "distortion_floor": "_hardness.floors",
    "estimate_mi": "_estimators.estimate",
    "exact_transport": "_transport.exact",
    "fano_limit": "_information.fano",
    "feature_vulnerability": "_estimators.features",
    "gaussian_vulnerability": "_information.gaussian",
    "ipm": "_hardness.distortion",
    "ipm_floor": "_hardness.floors",
    "joint_defeat": "_hardness.floors",
    "load": "_runs.model",
    "loss_floor": "_hardness.floors",
    "mixup": "_transport.efficiency",
    "mmd": "_hardness.distortion",
    "monge_adversary": "_transport.monge",
    "monge_efficiency": "_transport.efficiency",
    "robust_accuracy": "_attacks.accuracy",
    "sinkhorn": "_transport.sinkhorn",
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
