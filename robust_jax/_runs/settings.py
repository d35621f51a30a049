"""The settings of a training run, with every default filled in."""

import dataclasses
import importlib.metadata
import os
import platform
from typing import Any, Literal

import flax.linen as nn
import jax

from .. import __version__
from .._data.dataset import Dataset
from .._data.sources import SOURCES, Source
from .._threat import Ball
from .._training.presets import get_preset
from . import networks, threat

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
    neighbours: int
    temperature: float
    bfloat16: bool
    scale: str | None
    # These follow from the data and the rest, and are not recorded.
    shape: tuple[int, ...]
    units: tuple[float, ...] | None
    scaling: dict[str, list[float]] | None

    def record(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("shape", "units", "scaling")}

    def at(self, radius: float) -> "Settings":
        """The same, with PGD's step in proportion."""
        step = self.pgd_step_size * radius / self.radius
        return dataclasses.replace(self, radius=radius, pgd_step_size=step)

    @property
    def ball(self) -> Ball:
        return threat.make_ball(self.norm, self.radius, self.bounds, self.units)

    @property
    def training_ball(self) -> Ball:
        return threat.make_ball(self.norm, self.radius * self.overshoot, self.bounds, self.units)

    @property
    def network(self) -> dict[str, Any]:
        sized = get_preset(self.preset, 1).encoder.clone(width=self.width)
        return networks.describe_encoder(sized, self.shape, self.scaling)

    @property
    def encoder(self) -> nn.Module:
        return networks.build_encoder(self.network)


def resolve(
    data: Dataset,
    *,
    validate: bool,
    seed: int,
    preset: str,
    norm: str = "linf",
    radius: threat.Radii | None = None,
    bounds: threat.Bounds | Literal["usual"] = "usual",
    objective: str | None = None,
    beta: float | None = None,
    width: int | None = None,
    steps: int | None = None,
    head_steps: int | None = None,
    critic_steps: int | None = None,
    bfloat16: bool = False,
) -> Settings:
    radius = radius or threat.default_radius(data, norm)
    (size,), scale = radius.values, threat.scale_of(radius, data, norm)
    bounds = threat.usual_bounds(data) if bounds == "usual" else bounds
    threat.warn_of_a_slip(norm, size, data)
    units = data.deviations if radius.sd else None
    ball, source = threat.make_ball(norm, size, bounds, units), SOURCES.get(data.name, Source(size))
    if width is not None and not networks.is_convolutional(data.shape):
        raise ValueError("--width is for images of at least 8×8. These data get an MLP.")
    paper, usual = preset == "paper", ("linf", source.radius)
    budget = {} if paper else dict(source.budget)
    width = width or budget.get("width")
    budget.pop("width", None)
    chosen = get_preset(preset, len(data.x_train)).overridden(**budget)
    chosen = chosen.overridden(
        objective=objective, steps=steps, head_steps=head_steps, critic_steps=critic_steps
    )
    if beta is None and chosen.objective == "worst_case":
        beta = 1.0
    if beta is not None and chosen.objective != "worst_case":
        raise ValueError("--beta belongs to the paper's objective. Add --objective worst_case.")
    return Settings(
        data=data.name,
        validate=validate,
        data_sha256=data.checksum(),
        seed=seed,
        norm=norm,
        radius=size,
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
        pgd_step_size=round(size * source.step_fraction, 12),
        # It was chosen for the data set's usual ball, and could collapse the encoder in another.
        overshoot=source.overshoot if not paper and (norm, size) == usual else 1.0,
        mirror=source.mirror and not paper,
        neighbours=chosen.neighbours,
        temperature=chosen.temperature,
        bfloat16=bfloat16,
        scale=scale,
        shape=data.shape,
        units=units,
        scaling=networks.input_scaling(data, ball),
    )


def environment() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    devices = {"device": jax.devices()[0].device_kind, "devices": jax.device_count()}
    return {
        "versions": {"robust-jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {**devices, "cpu_cores": os.cpu_count()},
    }
