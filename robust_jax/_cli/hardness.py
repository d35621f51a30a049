"""robust-jax hardness."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from .._checks import check_count, check_number
from .._runs import threat
from .common import DataOptions, check_seed, named, parse_bounds, parse_classes, parse_radii, slug


@dataclasses.dataclass(frozen=True)
class Hardness(DataOptions):
    """Find the robust accuracy and loss that no model can beat, at each radius. Trains nothing."""

    classes: tuple[str, ...] = ("all",)
    """Two or more labels, such as 3 7, or all. For two the ceiling is exact."""
    split: Literal["train", "test", "all"] | None = None
    """The examples to use: train by default, or all if your data has no test set. To bound a
    model's test accuracy, use test."""
    per_class: int = 1000
    """The most examples to use of each class. More can only collide more."""
    seed: int | None = None
    """Draws those examples at random. By default they are the first of each class."""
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
        # These load POT and Matplotlib, which --help should not wait for.
        from .._hardness import ceiling, survey
        from .._runs.sweep import SweepSettings, run_sweep
        from .._runs.sweep_report import write_report
        from .._runs.sweep_tables import summary
        from .._transport import simplex

        check_count("--per-class", self.per_class)
        check_number("--lipschitz", self.lipschitz)
        if self.seed is not None:
            check_seed(self.seed)
        radii, data = parse_radii(self.radius), self.load()
        data.need_labels("hardness")
        chosen, bounds = parse_classes(self.classes, data), parse_bounds(self.bounds, data)
        split = self.split or ("all" if data.joined else "train")
        sample = data.sample(split, chosen, self.per_class, self.seed)
        usual = threat.Radii((), sd=data.is_table and self.norm == "linf")
        scale = threat.scale_of(radii or usual, data, self.norm)
        if scale == "sd":
            units = np.array(data.deviations)
            x, bounds = sample.x / np.where(units > 0, units, 1), None
            sample = dataclasses.replace(sample, x=x)
        classes, counts = np.unique(sample.y, return_counts=True)
        smaller = "Lower --per-class, or name fewer --classes."
        ceiling.check_size(counts, smaller)
        pair = survey.closest_classes(sample.x, sample.y)
        n, m = (int((sample.y == label).sum()) for label in pair)
        simplex.check_size(n, m, smaller)
        settings = SweepSettings(
            data=data.name,
            split=split,
            data_sha256=data.checksum(),
            classes=tuple(classes.tolist()),
            per_class=int(counts.max()),
            seed=self.seed,
            norm=self.norm,
            radius=radii.values if radii else survey.default_radii(sample.x, sample.y, self.norm),
            bounds=bounds,
            lipschitz=self.lipschitz,
            loss=self.loss,
            scale=scale,
        )
        del data
        which = slug("-".join(map(str, classes))) if chosen else "all"
        default = Path("runs", f"hardness-{slug(settings.data)}-{which}-{self.norm}")
        folder = (self.out or default).expanduser()
        results, steps = run_sweep(folder, settings, sample, pair)
        write_report(folder, results, steps, sample)
        print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")
