"""Flax Linen modules. Layer names are part of the run-folder format."""

from ._critics import DotCritic, MLPCritic
from ._deep import VGG16, DenseNet121, ResNet
from ._encoders import Encoder, MLPEncoder
from ._heads import LinearHead, MLPHead

__all__ = [
    "VGG16",
    "DenseNet121",
    "DotCritic",
    "Encoder",
    "LinearHead",
    "MLPCritic",
    "MLPEncoder",
    "MLPHead",
    "ResNet",
]
