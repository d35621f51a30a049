"""What the experiments that train networks share."""

import dataclasses
from typing import Any, ClassVar

from robust_jax._callables import Encode
from robust_jax._checks import check_count
from robust_jax._cli.common import TrainingDataOptions, check_seed
from robust_jax._data.datasets import Dataset
from robust_jax._runs.settings import Settings, resolve
from robust_jax._training.modules import Bound
from robust_jax.nets import Encoder
from robust_jax.nets._kernels import SecondLayer

from ._shared import Options


@dataclasses.dataclass(frozen=True)
class TrainingOptions(Options, TrainingDataOptions):
    # An experiment that trains many networks may give each less than the cpu preset does.
    CPU_BUDGET: ClassVar[dict[str, int]] = {}

    steps: int | None = None
    """Training steps of each encoder or classifier."""
    head_steps: int | None = None
    """Training steps of each head on a frozen encoder, if the experiment has any."""
    images: int | None = None
    """Score on only this many of the first test images."""

    def prepare(self, seed: int) -> tuple[Settings, Dataset]:
        check_seed(seed)
        budget: dict[str, Any] = {"cpu": dict(self.CPU_BUDGET), "paper": {}}.get(
            self.preset, {"width": 2, "steps": 5, "head_steps": 5, "critic_steps": 4}
        )
        for name in ("steps", "head_steps"):
            if (value := getattr(self, name)) is not None:
                check_count(f"--{name.replace('_', '-')}", value)
                budget[name] = value
        images = 64 if self.images is None and self.preset == "smoke" else self.images
        data = self.load()
        if images is not None:
            check_count("--images", images, least=8)
            x, y = data.x_test[:images], data.y_test[:images]
            data = dataclasses.replace(data, x_test=x, y_test=y)
        preset = "cpu" if self.preset == "smoke" else self.preset
        settings = resolve(
            self.data, data, validate=self.validate, seed=seed, preset=preset, **budget
        )
        return settings, data


def recorded(settings: Settings, data: Dataset) -> dict[str, Any]:
    """The settings that an experiment's folder is claimed with, less the preset."""
    every = {name: value for name, value in vars(settings).items() if name != "preset"}
    return {**every, "train_images": len(data.x_train), "test_images": len(data.x_test)}


def heading(settings: Settings, data: Dataset, preset: str) -> str:
    split = "validation" if settings.validate else "test"
    return (
        f"\n{settings.data}: {len(data.x_train):,} training and {len(data.x_test):,} {split} "
        f"images, L-infinity radius {settings.radius:.3g}, preset {preset}, "
        f"{settings.steps:,} training and {settings.head_steps:,} head steps"
    )


def second_layer(encode: Encode) -> Encode:
    """The second layer's activations, for a trained `nets.Encoder`."""
    assert isinstance(encode, Bound) and isinstance(encode.module, Encoder)
    return Bound(SecondLayer.of(encode.module), encode.variables)
