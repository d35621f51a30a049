"""The flags of the experiments that train networks."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar

import robust_jax as rj

from .options import Options, check_seed

_PARTS = "steps", "head_steps", "batch_size", "width", "attack_steps", "step_fraction", "narrowing"
_SCALES = {
    None: "on pixels in [0, 1]",
    "own": "in the data's units",
    "sd": "in standard deviations",
}


@dataclasses.dataclass(frozen=True)
class TrainingOptions(Options, rj.DataFlags):
    # An experiment that trains many networks may give each less than the cpu preset does.
    CPU_BUDGET: ClassVar[dict[str, Any]] = {}
    COLOUR_BUDGET: ClassVar[dict[str, Any]] = {}  # On top of that, for colour images.
    SMOKE_BUDGET: ClassVar[dict[str, int]] = {"steps": 5, "head_steps": 5, "critic_steps": 4}

    validate: bool = False
    """Score on the last sixth of the training set, not the test set. Use it to choose settings."""
    recipe: str | None = dataclasses.field(default=None, kw_only=True)
    """The tuning of a named data set, as for robust-jax train."""
    radius: str | None = None
    """The L-infinity radius, as for robust-jax train. Each data set has a default."""
    steps: int | None = None
    """Training steps of each encoder or classifier."""
    head_steps: int | None = None
    """Training steps of each head on a frozen encoder, if the experiment has any."""
    batch_size: int | None = dataclasses.field(default=None, kw_only=True)
    """Examples at once, as for robust-jax train."""
    width: int | None = dataclasses.field(default=None, kw_only=True)
    """Channels of the encoder's first convolution."""
    attack_steps: int | None = dataclasses.field(default=None, kw_only=True)
    """Steps of the attack in training."""
    step_fraction: float | None = dataclasses.field(default=None, kw_only=True)
    """Their size, as a fraction of the radius."""
    narrowing: float | None = dataclasses.field(default=None, kw_only=True)
    """The neighbour objective's penalty on its bounds, as for robust-jax train."""
    bfloat16: bool = dataclasses.field(default=False, kw_only=True)
    """Train the encoders in bfloat16, on hardware that has it."""
    images: int | None = None
    """Score on only this many of the first test examples."""

    @contextlib.contextmanager
    def start(self, name: str, objective: str | None = None, **settings: Any) -> "Iterator[rj.Run]":
        """Loads the data, and opens a run with their recipe for that objective."""
        check_seed(settings.get("seed", 0))
        smoke, data = self.preset == "smoke", self.load(self.validate)
        data.need_labels("This experiment")
        images = self.images if self.images is not None else 64 if smoke else len(data.x_test)
        if images < 8 <= len(data.x_test):
            raise rj.InputError(f"--images must be at least 8, not {images}.")
        budget: dict[str, Any] = {"cpu": self.CPU_BUDGET, "smoke": self.SMOKE_BUDGET}.get(
            self.preset, {}
        )
        budget = budget | ({"width": 2} if smoke else {})
        if self.preset == "cpu" and is_image(data) and data.shape[-1] == 3:
            budget |= self.COLOUR_BUDGET
        budget = {
            part: value for part, value in budget.items() if part != "width" or is_image(data)
        }
        flags = {part: getattr(self, part) for part in _PARTS}
        given: dict[str, Any] = {part: value for part, value in flags.items() if value is not None}
        given |= {"objective": objective, "bfloat16": self.bfloat16}
        preset = "cpu" if smoke else self.preset
        recipe = rj.recipes.get(
            self.recipe, data, preset=preset, radius=self.radius, **budget | given
        )
        if not recipe.settings["radius"]:
            raise rj.InputError("--radius must be above 0.")
        data, defaults = data.first_tests(images), recipe.defaults | (budget.keys() - given.keys())
        recipe = dataclasses.replace(recipe, data=data, defaults=defaults)
        sizes = {"train_images": len(data.x_train), "test_images": len(data.x_test)}
        with self.open(name, recipe, validate=self.validate, **settings, **sizes) as run:
            yield run


def heading(run: "rj.Run") -> str:
    split = "validation" if run.settings["validate"] else "test"
    seed = ", seed {seed}" if "seed" in run.settings else ""
    return (
        "\n{data}: {train_images:,} training and {test_images:,} {split} examples, L-infinity "
        "radius {radius:.4g} {units},\npreset {preset}, {steps:,} training and {head_steps:,} head "
        f"steps{seed}"
    ).format(split=split, units=_SCALES[run.settings["scale"]], **run.settings)


def is_image(data: "rj.Dataset") -> bool:
    return len(data.shape) == 3 and min(data.shape[:2]) >= 8


def has_kernels(data: "rj.Dataset") -> bool:
    """Whether the encoder is a plain `nets.Encoder` of pixels."""
    return data.pixels and is_image(data)
