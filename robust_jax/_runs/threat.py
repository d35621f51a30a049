"""The attacker that the flags and the data describe together."""

import dataclasses
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.files import note
from .._data.sources import SOURCES
from .._threat import Ball

# What a radius is measured in. None is pixels in [0, 1].
SCALES = {
    None: "on pixels in [0, 1]",
    "own": "in the data's own units",
    "sd": "in standard deviations of each column",
}
NORM_LABELS = {"linf": "L-infinity", "l2": "L2", "l1": "L1"}

Bounds = tuple[float, float] | None


@dataclasses.dataclass(frozen=True)
class Radii:
    """As the user gave them. `sd` says that they count standard deviations."""

    values: tuple[float, ...]
    sd: bool = False


def default_radius(data: Dataset, norm: str) -> Radii:
    if norm != "linf":
        raise ValueError(f"--norm {norm} has no default radius. Give one with --radius.")
    if data.name in SOURCES:
        return Radii((SOURCES[data.name].radius,))
    if data.is_table:
        return Radii((0.1,), sd=True)
    share = 0.1 if data.shape[-1] == 1 else 8 / 255
    return Radii((share if data.pixels else float(f"{share * np.ptp(data.extent()):.2g}"),))


def scale_of(radii: Radii, data: Dataset, norm: str) -> str | None:
    if radii.sd and (norm != "linf" or not data.is_table):
        raise ValueError("A radius in sd is for tables under --norm linf. Give a plain number.")
    return "sd" if radii.sd else None if data.pixels else "own"


def make_ball(norm: str, radius: float, bounds: Bounds, units: Any = None) -> Ball:
    return Ball(norm, radius if units is None else radius * np.asarray(units), bounds=bounds)


def check_bounds(bounds: Bounds, data: Dataset) -> Bounds:
    low, high = (0, 1) if data.pixels else data.extent()
    if bounds and (np.float32(bounds[0]) > low or np.float32(bounds[1]) < high):
        raise ValueError(
            f"--bounds {bounds[0]:g} {bounds[1]:g} must include the data's range, "
            f"[{low:g}, {high:g}]."
        )
    return bounds


def warn_of_a_slip(norm: str, radius: float, data: Dataset) -> None:
    """Radii are often quoted on pixels from 0 to 255, and a run on that mistake is wasted."""
    if data.pixels and norm == "linf" and radius >= 1:
        note(
            f"Warning: pixels are in [0, 1], so radius {radius:g} can turn any image into any "
            f"other. Did you mean --radius {radius:g}/255?"
        )


def usual_bounds(data: Dataset) -> Bounds:
    return (0.0, 1.0) if data.pixels else None


def describe(settings: dict[str, Any], radius: float | None = None) -> str:
    """Such as "L2 radius 0.5 in the data's own units"."""
    value = "" if radius is None else f" {radius:.4g}"
    return f"{NORM_LABELS[settings['norm']]} radius{value} {SCALES[settings.get('scale')]}"
