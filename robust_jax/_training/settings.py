"""The settings of training, apart from each objective's own. This loads no numerical library."""

import dataclasses
import functools

from .._core.checks import check_count, check_positive, check_switch
from .._core.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadTraining:
    """The keywords of `train_head`."""

    steps: int = setting(None, "Optimiser steps.", check_count)
    batch_size: int = setting(
        None,
        "Examples at once. Lower it if memory runs out. A command's critics and attacks take it "
        "too, and its logarithm is then the most information that can be reported.",
        functools.partial(check_count, least=2),
    )
    attack_steps: int = setting(None, "Steps of the training attack.", check_count)
    step_fraction: float = setting(None, "Their size, as a fraction of the radius.", check_positive)
    mirror: bool = setting(
        False, "Flip half the training images left to right, which suits photographs.", check_switch
    )
    augment: bool = setting(
        False,
        "Shift the training images by up to an eighth, turn them by up to 2 degrees, and change "
        "their brightness, contrast and saturation by up to a quarter.",
        check_switch,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training(HeadTraining):
    """The keywords of `train_encoder` and `train_classifier`."""

    bfloat16: bool = setting(
        False,
        "Compute the encoder's dense and convolutional layers in bfloat16 while it trains, for "
        "speed on an accelerator. Weights, bounds, attack steps and scores stay in float32.",
        check_switch,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """What a recipe builds before it trains from scratch."""

    network: str = setting(
        None, "The encoder, such as baseline-h (the default for images), mlp or resnet-18."
    )
    width: int = setting(None, "Channels of the encoder's first convolution.", check_count)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a run uses what it trains."""

    overshoot: float = setting(
        1.0, "The radius that the encoders train at, over the one that is tested.", check_positive
    )
    head_steps: int = setting(None, "Training steps of each head.", check_count)
    critic_steps: int = setting(
        None, "Training steps of each critic that measures information.", check_count
    )
    pgd_steps: int = setting(
        None, "Steps of the PGD that is reported beside robust accuracy.", check_count
    )
    pgd_step_size: float = setting(None, "Their size, in the radius's units.", check_positive)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardening:
    """The flags of robust-jax train that need --from."""

    learning_rate: float = setting(
        None,
        "With --from, the peak size of a step, relative to the weights that it changes.",
        check_positive,
    )
    examples: int = setting(
        1000,
        "With --from, the most test examples to score: at least 8, and by default 1000.",
        functools.partial(check_count, least=8),
    )


# Each of their settings is a flag of robust-jax train, and a keyword of recipes.get.
OF_A_RUN = Design, Training, Protocol
