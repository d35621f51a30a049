"""Flax Linen modules. Layer names are part of the run-folder format."""

from ._critics import DotCritic, LocalCritic, MLPCritic
from ._deep import VGG16, DenseNet121, ResNet
from ._encoders import Encoder, LinearEncoder, MLPEncoder
from ._heads import LinearHead, MLPHead
from ._interval import IntervalEncoder

__all__ = [
    "VGG16",
    "DenseNet121",
    "DotCritic",
    "Encoder",
    "IntervalEncoder",
    "LinearEncoder",
    "LinearHead",
    "LocalCritic",
    "MLPCritic",
    "MLPEncoder",
    "MLPHead",
    "ResNet",
]
