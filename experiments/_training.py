"""What the experiments that train networks share."""

import dataclasses
from typing import Any, ClassVar

from robust_jax._callables import Encode
from robust_jax._checks import check_count
from robust_jax._cli.common import TrainingDataOptions, check_seed, given_counts, parse_radii
from robust_jax._data.dataset import Dataset
from robust_jax._runs import threat
from robust_jax._runs.networks import is_convolutional
from robust_jax._runs.settings import Settings, resolve
from robust_jax._training.modules import Bound
from robust_jax.nets import Encoder
from robust_jax.nets._kernels import SecondLayer

from ._shared import Options


@dataclasses.dataclass(frozen=True)
class TrainingOptions(Options, TrainingDataOptions):
    # An experiment that trains many networks may give each less than the cpu preset does.
    CPU_BUDGET: ClassVar[dict[str, int]] = {}
    SMOKE_BUDGET: ClassVar[dict[str, int]] = {"steps": 5, "head_steps": 5, "critic_steps": 4}

    radius: str | None = None
    """The L-infinity radius, as for robust-jax train. Each data set has a default."""
    steps: int | None = None
    """Training steps of each encoder or classifier."""
    head_steps: int | None = None
    """Training steps of each head on a frozen encoder, if the experiment has any."""
    images: int | None = None
    """Score on only this many of the first test examples."""

    def prepare(self, seed: int) -> tuple[Settings, Dataset]:
        check_seed(seed)
        radius, given = parse_radii(self.radius), given_counts(self, "steps", "head_steps")
        if radius and not radius.values[0]:
            raise ValueError("--radius must be above 0.")
        images = 64 if self.images is None and self.preset == "smoke" else self.images
        if images is not None:
            check_count("--images", images, least=8)
        data = self.load()
        data.need_labels("This experiment")
        budget: dict[str, Any] = {"cpu": self.CPU_BUDGET, "paper": {}}.get(
            self.preset, self.SMOKE_BUDGET
        )
        if self.preset == "smoke" and is_convolutional(data.shape):
            budget = {**budget, "width": 2}
        preset = "cpu" if self.preset == "smoke" else self.preset
        settings = resolve(
            data, validate=self.validate, seed=seed, preset=preset, radius=radius, **budget | given
        )
        return settings, data.first_tests(images or len(data.x_test))


def recorded(settings: Settings, data: Dataset) -> dict[str, Any]:
    """The settings that an experiment's folder is claimed with, less the preset."""
    every = {name: value for name, value in settings.record().items() if name != "preset"}
    return {**every, "train_images": len(data.x_train), "test_images": len(data.x_test)}


def heading(settings: Settings, data: Dataset, preset: str) -> str:
    split = "validation" if settings.validate else "test"
    return (
        f"\n{settings.data}: {len(data.x_train):,} training and {len(data.x_test):,} {split} "
        f"examples, {threat.describe(settings.record(), settings.radius)},\npreset {preset}, "
        f"{settings.steps:,} training and {settings.head_steps:,} head steps"
    )


def has_kernels(data: Dataset) -> bool:
    """Whether the encoder is a plain `nets.Encoder`."""
    return data.pixels and is_convolutional(data.shape)


def second_layer(encode: Encode) -> Encode:
    """The second layer's activations, for a trained `nets.Encoder`."""
    assert isinstance(encode, Bound) and isinstance(encode.module, Encoder)
    return Bound(SecondLayer.of(encode.module), encode.variables)
