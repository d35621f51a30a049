"""The attacker that a user's words and the data describe together."""

import dataclasses
import fractions
import math
import re
from typing import Any

import numpy as np

from .._core.checks import check_number
from .._core.messages import InputError, flag, listed
from .._core.threat import Ball, rounding_fault
from .dataset import Dataset

Bounds = tuple[float, float] | None

_MAX_RADII = 100


@dataclasses.dataclass(frozen=True)
class Radii:
    """As the user gave them. `sd` says that they count standard deviations."""

    values: tuple[float, ...]
    sd: bool = False


def _number(option: str, text: str) -> float:
    try:
        return float(fractions.Fraction(text.replace(" ", "")))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(
            f"{flag(option)} takes numbers such as 0.1 or 8/255, not {text!r}."
        ) from None


def _split(words: Any) -> list[str]:
    """An option's values, whether spaces or commas part them."""
    text = " ".join(map(str, words)) if np.iterable(words) and not isinstance(words, str) else words
    return re.findall(r"[^\s,]+", re.sub(r"\s*/\s*", "/", str(text).lower()))


def parse_radii(given: str | tuple[str, ...]) -> Radii:
    """A string is one radius."""
    option = flag("radius")
    if any(re.search(r"(?<![\d./])0,\d+(?![\d./,])", word) for word in [*given, str(given)]):
        raise InputError(f"{option} takes a decimal point, as in 0.1. Part several with spaces.")
    words = [given.strip().lower()] if isinstance(given, str) else _split(given)
    sd = [word.endswith("sd") for word in words if word != "0"]
    numbers = (_number("radius", word.removesuffix("sd")) for word in words)
    radii = sorted({check_number(option, number) for number in numbers})
    if not 1 <= len(radii) <= _MAX_RADII:
        raise InputError(f"{option} takes from 1 to {_MAX_RADII} radii, not {len(radii)}.")
    if any(sd) and not all(sd):
        raise InputError(f"{option} mixes standard deviations with other units. Put sd after each.")
    return Radii(tuple(radii), any(sd))


def parse_bounds(given: Any, data: Dataset) -> Bounds:
    """Two numbers or "none". None gives the usual bounds."""
    if given is None:
        return (0.0, 1.0) if data.pixels else None
    if (parts := _split(given)) == ["none"]:
        return None
    if len(parts) != 2:
        raise InputError(f"{flag('bounds')} takes two numbers, such as 0 1, or none, not {given}.")
    low, high = (_number("bounds", part) for part in parts)
    least, most = (0, 1) if data.pixels else data.extent()
    if np.float32(low) > least or np.float32(high) < most:
        raise InputError(
            f"{flag('bounds')} {low:g} {high:g} must include the data's range, "
            f"[{least:g}, {most:g}]."
        )
    return low, high


def usual_radius(data: Dataset, norm: str, for_pixels: float | None) -> Radii:
    if norm != "linf":
        raise InputError(f"{flag('norm', norm)} has no default radius. Give {flag('radius')}.")
    if data.pixels and for_pixels:
        return Radii((for_pixels,))
    if data.is_table:
        return Radii((0.1,), sd=True)
    share = for_pixels or (0.1 if data.shape[-1] == 1 else 8 / 255)
    return Radii((share if data.pixels else float(f"{share * np.ptp(data.extent()):.2g}"),))


def scale_of(radii: Radii, data: Dataset, norm: str) -> str | None:
    """What the radius is measured in: None for pixels in [0, 1], "own" or "sd"."""
    if radii.sd and (norm != "linf" or not data.is_table):
        raise InputError("A radius in sd is for tables under the linf norm. Give a plain number.")
    return "sd" if radii.sd else None if data.pixels else "own"


def make_ball(norm: str, radius: Any, bounds: Any, units: Any = None, fixed: Any = None) -> Ball:
    radius = radius if units is None else radius * np.asarray(units)
    if fixed is not None and norm == "linf":
        radius, fixed = radius * ~np.asarray(fixed, bool), None
    return Ball(norm, radius, bounds=bounds, fixed=fixed)


def units(settings: dict[str, Any], data: Dataset) -> tuple[float, ...] | None:
    """What the radius counts in each column, unless that is 1."""
    return data.deviations if settings["scale"] == "sd" else None


def ball_of(settings: dict[str, Any], data: Dataset, factor: float = 1.0) -> Ball:
    radius, bounds = settings["radius"] * factor, settings["bounds"]
    return make_ball(settings["norm"], radius, bounds, units(settings, data), data.fixed)


def pgd_step(settings: dict[str, Any], data: Dataset) -> np.ndarray:
    return settings["pgd_step_size"] * np.asarray(units(settings, data) or 1.0)


def at_radius(settings: dict[str, Any], radius: float) -> dict[str, Any]:
    """The same settings at another radius, with PGD's step in proportion."""
    before = settings["radius"]
    step = settings["pgd_step_size"] * radius / before if before else radius / 4
    return settings | {"radius": radius, "pgd_step_size": step}


def whole_radius(norm: str, data: Dataset) -> float:
    """That at which the ball around any image in [0, 1] holds every other."""
    return math.prod(data.shape) ** {"linf": 0, "l2": 0.5, "l1": 1}[norm]


def refuse_a_slip(norm: str, radii: tuple[float, ...], data: Dataset) -> None:
    """Radii are often quoted on pixels from 0 to 255. A sweep may end where the ball is whole."""
    whole = whole_radius(norm, data)
    if data.pixels and (max(radii) > whole or min(filter(None, radii), default=0) == whole):
        raise InputError(
            f"Pixels are in [0, 1], so radius {max(radii):g} can turn any image into any other. "
            f"Did you mean {flag('radius', f'{max(radii):g}/255')}?"
        )


def immutable(data: Dataset) -> tuple[str, ...] | None:
    """As a setting, since the data's checksum does not show it."""
    return (data.schema and data.schema.immutable) or None


def caveats(data: Dataset, ball: Ball) -> tuple[str, ...]:
    """The data's own, and any about float32 in this ball."""
    fault, grave = (None, False) if data.pixels else rounding_fault(data.x_train[:10_000], ball)
    if not fault:
        return data.caveats
    if grave:
        raise InputError(fault)
    return *data.caveats, fault


def below_zero(data: Dataset, ball: Ball) -> tuple[str, ...]:
    """A caveat, if the attacker can make columns negative that never are."""
    if not data.is_table or (ball.bounds and np.min(ball.bounds[0]) >= 0):
        return ()
    least = np.minimum(data.x_train.min(axis=0), data.x_test.min(axis=0))
    reached = (least >= 0) & (least < ball.radius) & ~np.array(data.fixed or False)
    if not reached.any():
        return ()
    names = listed((repr(data.column_names()[i]) for i in np.flatnonzero(reached)), 3)
    return (
        f"The attacker may take {names} below 0, where no "
        f"example is. The figures hold as a worst case, and {flag('bounds')} can rule that out.",
    )
