"""The radius at which each of a model's own answers turns wrong."""

import math

import numpy as np
from matplotlib.figure import Figure

from .._attacks.smallest import Smallest, gradients
from .._core.messages import Progress
from .._core.stochastic import draws_of
from .._reports import wording
from .._reports.figures import PALETTE, drawable, shorten, tidy
from .._reports.page import Picture, Section
from .accuracy import campaign_for
from .base import Findings, Found, Measure
from .case import Case
from .comparing import from_marks

EXPLANATION = (
    "Each example's **breaking radius** is the size of the smallest attack that was found for it. "
    "A stronger attack could only move the curve to the left. Any dotted line is the main radius."
)
MASKED = "The gradients look masked, so the curve may lie too far to the right."


def figures(case: Case, found: Smallest) -> Found:
    """In the units of the run's radius."""
    return {"radius": found.share * case.farthest, "largest": case.farthest, "masked": found.masked}


def glanced(case: Case) -> float:
    """The gradients of any first look."""
    return case.found.get("glance", {}).get("spent", 0)


def radii(found: Found) -> np.ndarray:
    return np.array([math.inf if each is None else each for each in found["radius"]])


def halfway(found: Found) -> float | None:
    """The radius that breaks half of those that stand unattacked, if any do."""
    standing = np.sort(radii(found)[radii(found) > 0])
    return float(standing[(len(standing) - 1) // 2]) if len(standing) else None


def picture(curves: dict[str, Found], settings: Found, name: str, what: str) -> Picture:
    """The share that survives each radius, as far as the curves still fall."""
    each = {label: radii(found) for label, found in curves.items()}
    largest = max(found["largest"] for found in curves.values())
    ends = [np.quantile(r[r > 0], 0.98, method="higher") for r in each.values() if r.any()]
    end = min(1.1 * max(ends, default=largest), largest)
    # Curves that break orders of magnitude apart would leave one of them on the axis.
    apart = bool(ends) and min(ends) < end / 20
    unit, axis = wording.axis(settings)
    figure = Figure(figsize=(5.5, 3.2 + 0.2 * len(curves)), layout="constrained")
    axes, grid = figure.subplots(), np.linspace(0, end, 400)
    grid = np.geomspace(min(ends) / 100, end, 400) if apart else grid
    for k, (label, radius) in enumerate(zip(drawable([*each]), each.values(), strict=True)):
        left = 100 * (1 - np.searchsorted(np.sort(radius), grid, side="right") / len(radius))
        axes.plot(grid * unit, left, color=PALETTE[k % len(PALETTE)], label=shorten(label, 60))
    if settings["main_radius"] <= end:
        axes.axvline(settings["main_radius"] * unit, color="grey", linestyle=":")
    scale, limits = "log" if apart else "linear", (grid[0] * unit, end * unit)
    tidy(axes, xscale=scale, xlim=limits, ylim=(0, 103), xlabel=axis, ylabel=f"{what}, per cent")
    if len(curves) > 1:
        for text in figure.legend(loc="outside upper center", frameon=False).get_texts():
            text.set_parse_math(False)
    return Picture(figure, f"{name}.png", f"{what.capitalize()} against the attacker's radius")


class Curve(Measure):
    name = "curve"
    title = "breaking radius"
    once = True
    guessed = True
    after = ("glance",)

    def applies(self, case: Case) -> bool:
        own = case.heads.get("model")
        return bool(own and case.farthest and not draws_of(own.logits, case.data.x_test))

    def cost(self, case: Case) -> float:
        return case.queries * gradients(case.effort.rounds)

    def run(self, case: Case, progress: Progress) -> Found:
        found = self.smallest(case, case.queries, progress)
        found.run(case.effort.rounds)
        head = case.head("model")
        head.smallest = found.share * case.farthest, found.x_adv
        head.spent = found.spent + glanced(case)
        return figures(case, found)

    def smallest(self, case: Case, count: int, progress: Progress) -> Smallest:
        return Smallest(campaign_for(case, case.head("model"), case.widest, count), progress)

    def verdict(self, found: Found, settings: Found) -> str:
        if (half := halfway(found)) is None:
            return "The model gets no example right, even unattacked."
        if half == math.inf:
            most = wording.radius(settings, found["largest"])
            return f"Over half of the model's right answers hold up to {most}, the most tried."
        return (
            f"Half of the model's right answers turn wrong at {wording.radius(settings, half, 2)}."
        )

    def sentence(self, findings: Findings) -> str | None:
        found = with_later_attacks(findings.results)
        return self.verdict(found, findings.results["settings"]) if found else None

    def section(self, findings: Findings) -> Section | None:
        if not (found := with_later_attacks(findings.results)):
            return None
        drawn = picture({"": found}, findings.results["settings"], self.name, "accuracy")
        text = f"The model's own answers on {len(found['radius']):,} examples. {EXPLANATION}"
        notes = [MASKED] * found["masked"]
        return Section("Accuracy as the attack grows", None, 0, notes, text, drawn)


def with_later_attacks(results: Found) -> Found | None:
    """The curve, lowered wherever the attacks at one radius broke an example that it had not."""
    if not (found := results.get("curve")):
        return None
    radius, masked = radii(found), found["masked"]
    for tried, later in zip(results["radius"], results.get("model", ()), strict=False):
        # A part that an earlier release finished does not say which.
        fell = np.flatnonzero(~from_marks(later.get("survived", ""))[: len(radius)])
        radius[fell], masked = np.minimum(radius[fell], tried), masked or later["masked"]
    return found | {"radius": radius.tolist(), "masked": masked}
