"""robust-jax hardness."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from .flags import DataFlags, data_flags, named, own_flags


@dataclasses.dataclass(frozen=True)
class Hardness(DataFlags):
    """Find the robust accuracy and loss that no model can beat, at each radius. Trains nothing."""

    classes: tuple[str, ...] = ("all",)
    """Two or more labels, such as 3 7, or all. For two the ceiling is exact."""
    split: Literal["train", "test", "all"] | None = None
    """The examples to use: train by default, or all if your data has no test set. To bound a
    model's test accuracy, use test."""
    per_class: int | None = None
    """The most examples to use of the largest class. The others keep their shares. By default
    2500, and at most 10,000 in all. More can only collide more."""
    seed: int | None = None
    """Seeds the draw of those examples."""
    out: Path | None = None
    """The run folder, by default runs/hardness-DATA-CLASSES-NORM. The same command resumes it."""
    norm: Literal["linf", "l2", "l1"] = "linf"
    """The norm of the attacker's ball."""
    radius: Annotated[tuple[str, ...] | None, named("R [R ...]")] = None
    """Its radii, as for train, such as 0.1 0.2 or 8/255. By default a sweep that suits the data."""
    bounds: Annotated[tuple[str, ...] | None, named("LOW HIGH|none")] = None
    """The range that attacked inputs stay in. No figure depends on it."""
    lipschitz: float = 1.0
    """The loss floors hold for scores with this Euclidean Lipschitz constant."""
    loss: Literal["log", "square", "matsushita"] = "log"
    """The loss of those floors."""

    def run(self) -> None:
        from .._commands.common import examples
        from .._commands.hardness.job import folder_for, hardness
        from .._data.datasets import name_of

        flags = own_flags(self)
        folder = folder_for(flags.pop("out"), name_of(self.data), self.classes, self.norm)
        hardness(examples.load(data_flags(self), False, folder, [])[0], folder, **flags)
