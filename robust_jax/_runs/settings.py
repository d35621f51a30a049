"""The settings of a training run, with every default filled in."""

import dataclasses
import importlib.metadata
import os
import platform
from typing import Any

import jax

from .. import __version__
from .._data.datasets import SOURCES, Dataset
from .._threat import Ball
from .._training.presets import get_preset
from ..nets import Encoder

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-learn", "pot")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Two runs with equal settings are the same run."""

    data: str
    validate: bool
    data_sha256: str
    seed: int
    norm: str
    radius: float
    bounds: tuple[float, float] | None
    preset: str
    objective: str
    beta: float | None
    width: int
    steps: int
    head_steps: int
    critic_steps: int
    attack_steps: int
    step_fraction: float
    pgd_steps: int
    pgd_step_size: float
    overshoot: float
    mirror: bool

    @property
    def ball(self) -> Ball:
        return Ball(self.norm, self.radius, bounds=self.bounds)

    @property
    def training_ball(self) -> Ball:
        return Ball(self.norm, self.radius * self.overshoot, bounds=self.bounds)

    @property
    def encoder(self) -> Encoder:
        return get_preset(self.preset, 1).encoder.clone(width=self.width)


def resolve(
    name: str,
    data: Dataset,
    *,
    validate: bool,
    seed: int,
    preset: str,
    norm: str = "linf",
    radius: float | None = None,
    bounds: tuple[float, float] | None = (0.0, 1.0),
    objective: str | None = None,
    beta: float | None = None,
    width: int | None = None,
    steps: int | None = None,
    head_steps: int | None = None,
    critic_steps: int | None = None,
) -> Settings:
    source = SOURCES[name]
    if radius is None and norm != "linf":
        raise ValueError(f"--norm {norm} has no default radius. Give one with --radius.")
    ball = Ball(norm, source.radius if radius is None else radius, bounds=bounds)
    paper, usual = preset == "paper", ("linf", source.radius)
    chosen = get_preset(preset, len(data.x_train)).overridden(**({} if paper else source.budget))
    chosen = chosen.overridden(
        objective=objective, steps=steps, head_steps=head_steps, critic_steps=critic_steps
    )
    if beta is None and chosen.objective == "worst_case":
        beta = 1.0
    if beta is not None and chosen.objective != "worst_case":
        raise ValueError("--beta belongs to the paper's objective. Add --objective worst_case.")
    return Settings(
        data=name,
        validate=validate,
        data_sha256=data.checksum(),
        seed=seed,
        norm=norm,
        radius=ball.radius,
        bounds=bounds,
        preset=preset,
        objective=chosen.objective,
        beta=beta,
        width=chosen.encoder.width if width is None else width,
        steps=chosen.steps,
        head_steps=chosen.head_steps,
        critic_steps=chosen.critic_steps,
        # The paper trains against the attack that it tests with.
        attack_steps=source.pgd_steps if paper else chosen.attack_steps,
        step_fraction=source.step_fraction if paper else chosen.step_fraction,
        pgd_steps=source.pgd_steps,
        pgd_step_size=round(ball.radius * source.step_fraction, 12),
        # It was chosen for the data set's usual ball, and could collapse the encoder in another.
        overshoot=source.overshoot if not paper and (norm, ball.radius) == usual else 1.0,
        mirror=source.mirror and not paper,
    )


def environment() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "versions": {"robust-jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {"device": jax.devices()[0].device_kind, "cpu_cores": os.cpu_count()},
    }
