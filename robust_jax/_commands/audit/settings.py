"""The settings of an audit: its budgets, and the attacker at each radius."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._core.checks import check_count
from ..._core.messages import InputError
from ..._core.settings import checked, declared
from ..._data import attacker
from ..._data.dataset import Dataset
from ..._measures import parts, smoothing
from ..._measures.effort import EFFORTS
from ..._training.settings import OF_A_RUN, Hardening
from ...recipes import _named
from ..common import frame
from ..common.subject import Subject

BUDGETS = "effort", "features", "head_steps", "critic_steps", "batch_size"
SEARCH = {"top": 1, "similarity": "cosine"}

_SWEEP = (0.0, 0.5, 1.0, 2.0)
_FARTHEST = 8  # Times the main radius.


def budgets(folder: Path, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The flags with their defaults filled in, and the names of those defaults."""
    efforts = [name for name in ("quick", "thorough") if given.pop(name)]
    if len(efforts) > 1:
        raise InputError("--quick and --thorough exclude each other. Give one.")
    given["parts"] = parts.named(given["parts"])
    given["effort"] = next(iter(efforts), None)
    name = given["effort"] or frame.with_stored(folder, "audit", {"effort": "standard"})["effort"]
    usual = {**vars(EFFORTS[name]), **SEARCH, "effort": name, "batch_size": None}
    defaults = {name: usual.get(name) for name, value in given.items() if value is None}
    if given["radius"] is None:
        defaults |= {"main_radius": None, "scale": None}
    flags = given | frame.with_stored(folder, "audit", defaults)
    checked(declared(*OF_A_RUN, Hardening), flags)
    check_count("--features", flags["features"], least=0)
    check_count("--top", flags["top"])
    return flags, sorted(defaults)


def under_noise(subjects: list[Subject], data: Dataset, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that change if the models are to be smoothed."""
    noise, radius = flags["noise"], flags["radius"]
    if noise is None:
        noise, *others = {subject.noise for subject in subjects}
        if others:
            raise InputError(
                "The models are not all smoothed by the same noise. Choose one for all with "
                "--noise, or audit them one at a time."
            )
    if not (found := smoothing.threat(flags | {"noise": noise})):
        return {}
    data.need_labels("Smoothing")
    if radius and len(attacker.parse_radii(radius).values) > 1:
        raise InputError("Smoothing gives the whole curve at once. Give one --radius, or none.")
    if not radius:
        own = subjects[0].noise == noise and subjects[0].run
        radius = (str(own["settings"]["radius"] if own else noise),)
    return {"noise": noise, "norm": found["norm"], "radius": radius}


def attack(
    subject: Subject, data: Dataset, norm: str | None, flags: dict[str, Any]
) -> tuple[dict[str, Any], list[float], Dataset]:
    """Its settings at the main radius, all the radii, and the data with any caveats on them.

    A run folder's ball is the default.
    """
    trained = subject.run["settings"] if subject.run else {}
    norm, bounds = norm or trained.get("norm", "linf"), flags["bounds"]
    if bounds is None and trained:
        bounds = trained["bounds"] or "none"
    radii = None
    if flags.get("main_radius"):
        radii = attacker.Radii(tuple(flags["radius"]), flags["scale"] == "sd")
    elif flags["radius"] is not None:
        radii = attacker.parse_radii(flags["radius"])
    elif norm == trained.get("norm") and trained["radius"]:
        radii = attacker.Radii((trained["radius"],), trained["scale"] == "sd")
    if (radii and np.ndim(radii.values) > 1) or (trained and any(map(np.ndim, bounds))):
        raise InputError(
            f"The ball of {subject.name} differs by feature, which an audit cannot follow. Give "
            "--radius and --bounds."
        )
    radius = None
    if radii:
        attacker.refuse_a_slip(norm, radii.values, data)
        if not (main := flags.get("main_radius") or radii.values[len(radii.values) // 2]):
            raise InputError("--radius needs a value above 0, or there is no attack to audit.")
        radius = f"{main}sd" if radii.sd else main
    _named.check_data(data)
    found, data = _named.attack(_named.find(None, data), data, norm, radius, bounds)
    if radii and len(radii.values) > 1:
        return found, [*radii.values], data
    sweep = (0.0, 1.0) if flags["effort"] == "quick" else _SWEEP
    return found, [share * found["radius"] for share in sweep], data


def farthest(settings: dict[str, Any], radii: list[float], data: Dataset) -> float:
    """Where the curves end. On pixels no ball need be larger than all images."""
    most = max(_FARTHEST * settings["radius"], *radii)
    return min(most, attacker.whole_radius(settings["norm"], data)) if data.pixels else most
