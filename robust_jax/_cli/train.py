"""robust-jax train."""

import dataclasses
import math
from pathlib import Path
from typing import Literal

from .._checks import check_count
from .common import TrainingDataOptions, check_seed, parse_bounds, parse_number


@dataclasses.dataclass(frozen=True)
class Train(TrainingDataOptions):
    """Train a robust encoder without labels, and compare it with plain InfoMax under attack."""

    out: Path | None = None
    """The run folder, by default runs/DATA. The same command resumes it; others are refused."""
    norm: Literal["linf", "l2", "l1"] = "linf"
    """The norm of the attacker's ball."""
    radius: str | None = None
    """Its radius on pixels in [0, 1], such as 8/255. For linf, each data set has a default."""
    bounds: tuple[str, ...] = ("0", "1")
    """The range that attacked pixels stay in: LOW HIGH, or none."""
    seed: int = 0
    """Seeds weights, batches and attacks."""
    preset: Literal["cpu", "paper"] = "cpu"
    """Network sizes and budgets. paper follows Zhu et al. (2020) and needs an accelerator."""
    objective: Literal["neighbour", "worst_case", "supervised"] | None = None
    """What the robust encoder maximises: neighbour for cpu, worst_case for paper."""
    beta: float | None = None
    """The weight of vulnerability in the worst_case objective, 1 by default."""
    width: int | None = None
    """Channels of the encoder's first convolution."""
    steps: int | None = None
    """Training steps of each encoder."""
    head_steps: int | None = None
    """Training steps of each head."""
    critic_steps: int | None = None
    """Training steps of each critic that measures information."""

    def run(self) -> None:
        # These load Flax and Matplotlib, which --help should not wait for.
        from .._runs.job import run_job
        from .._runs.settings import resolve
        from .._runs.tables import summary

        check_seed(self.seed)
        sizes = {n: getattr(self, n) for n in ("width", "steps", "head_steps", "critic_steps")}
        for name, value in sizes.items():
            if value is not None:
                check_count(f"--{name.replace('_', '-')}", value)
        if self.beta is not None and not 0 <= self.beta < math.inf:
            raise ValueError(f"--beta must be finite and at least 0, not {self.beta}.")
        radius = None if self.radius is None else parse_number("--radius", self.radius)
        bounds = parse_bounds(self.bounds)
        data = self.load()
        settings = resolve(
            self.data,
            data,
            validate=self.validate,
            seed=self.seed,
            preset=self.preset,
            norm=self.norm,
            radius=radius,
            bounds=bounds,
            objective=self.objective,
            beta=self.beta,
            **sizes,
        )
        folder = (self.out or Path("runs", self.data)).expanduser()
        results = run_job(folder, settings, data)
        print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")
