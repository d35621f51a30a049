"""robust-jax train."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Literal

from .common import (
    TrainingDataOptions,
    check_seed,
    given_counts,
    named,
    parse_bounds,
    parse_radii,
    slug,
)


@dataclasses.dataclass(frozen=True)
class Train(TrainingDataOptions):
    """Train a robust encoder without labels, and compare it with plain InfoMax under attack."""

    out: Path | None = None
    """The run folder, by default runs/DATA. The same command resumes it; others are refused."""
    norm: Literal["linf", "l2", "l1"] = "linf"
    """The norm of the attacker's ball."""
    radius: Annotated[str | None, named("R")] = None
    """Its radius, such as 8/255: on pixels in [0, 1], and otherwise in the data's own units. For a
    table, 0.1sd counts each column's standard deviations. Under linf there is a default."""
    bounds: Annotated[tuple[str, ...] | None, named("LOW HIGH|none")] = None
    """The range that attacked inputs stay in. By default 0 1 for pixels, and none otherwise."""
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
    bfloat16: bool = False
    """Train the encoders in bfloat16, on an accelerator that has it. Scoring stays in float32."""

    def run(self) -> None:
        # These load Flax and Matplotlib, which --help should not wait for.
        from .._runs.job import run_job
        from .._runs.settings import resolve
        from .._runs.tables import summary

        check_seed(self.seed)
        sizes = given_counts(self, "width", "steps", "head_steps", "critic_steps")
        if self.beta is not None and not 0 <= self.beta < math.inf:
            raise ValueError(f"--beta must be finite and at least 0, not {self.beta}.")
        radius, data = parse_radii(self.radius), self.load()
        if self.objective == "supervised":
            data.need_labels("--objective supervised")
        settings = resolve(
            data,
            validate=self.validate,
            seed=self.seed,
            preset=self.preset,
            norm=self.norm,
            radius=radius,
            bounds=parse_bounds(self.bounds, data),
            objective=self.objective,
            beta=self.beta,
            bfloat16=self.bfloat16,
            **sizes,
        )
        folder = (self.out or Path("runs", slug(data.name))).expanduser()
        results = run_job(folder, settings, data, self.source())
        print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")
