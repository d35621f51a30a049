"""robust-jax hardness."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np

from .._checks import check_count, check_number
from .common import DataOptions, check_seed, parse_bounds, parse_number, split_words

_MAX_RADII = 100


@dataclasses.dataclass(frozen=True)
class Hardness(DataOptions):
    """Find the robust accuracy and loss that no model can beat, at each radius. Trains nothing."""

    classes: tuple[str, ...] = ("all",)
    """Two or more labels, such as 3 7, or all. For two the ceiling is exact."""
    split: Literal["train", "test"] = "train"
    """The images to use. To bound a model's test accuracy, use test."""
    per_class: int = 1000
    """The most images to use of each class. More can only collide more."""
    seed: int | None = None
    """Draws those images at random. By default they are the first of each class."""
    out: Path | None = None
    """The run folder, by default runs/hardness-DATA-CLASSES-NORM. The same command resumes it."""
    norm: Literal["linf", "l2", "l1"] = "linf"
    """The norm of the attacker's ball."""
    radius: tuple[str, ...] | None = None
    """Its radii on pixels in [0, 1], such as 0.1 0.2 or 8/255. By default a sweep that suits the
    data."""
    bounds: tuple[str, ...] = ("0", "1")
    """The range that attacked pixels stay in: LOW HIGH, or none. No figure depends on it."""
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
        radii, bounds = _parse_radii(self.radius), parse_bounds(self.bounds)
        chosen, data = _parse_classes(self.classes), self.load()
        sample = data.sample(self.split, chosen, self.per_class, self.seed)
        classes, counts = np.unique(sample.y, return_counts=True)
        smaller = "Lower --per-class, or name fewer --classes."
        ceiling.check_size(counts, smaller)
        pair = survey.closest_classes(sample.x, sample.y)
        n, m = (int((sample.y == label).sum()) for label in pair)
        simplex.check_size(n, m, smaller)
        settings = SweepSettings(
            data=self.data,
            split=self.split,
            data_sha256=data.checksum(),
            classes=tuple(classes.tolist()),
            per_class=int(counts.max()),
            seed=self.seed,
            norm=self.norm,
            radius=radii or survey.default_radii(sample.x, sample.y, self.norm),
            bounds=bounds,
            lipschitz=self.lipschitz,
            loss=self.loss,
        )
        del data
        named = "-".join(map(str, classes)) if chosen else "all"
        default = Path("runs", f"hardness-{self.data}-{named}-{self.norm}")
        folder = (self.out or default).expanduser()
        results, steps = run_sweep(folder, settings, sample, pair)
        write_report(folder, results, steps, sample)
        print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")


def _parse_radii(words: tuple[str, ...] | None) -> tuple[float, ...] | None:
    if words is None:
        return None
    numbers = (parse_number("--radius", word) for word in split_words(words))
    radii = sorted({check_number("--radius", number) for number in numbers})
    if not 1 <= len(radii) <= _MAX_RADII:
        raise ValueError(f"--radius takes from 1 to {_MAX_RADII} radii, not {len(radii)}.")
    return tuple(radii)


def _parse_classes(words: tuple[str, ...]) -> set[int] | None:
    parts = split_words(words)
    if parts == ["all"]:
        return None
    if not all(part.isdecimal() for part in parts) or len({*map(int, parts)}) < 2:
        raise ValueError(
            f"--classes takes two or more different labels, such as 3 7, or all, "
            f"not {' '.join(words)!r}."
        )
    return {*map(int, parts)}
