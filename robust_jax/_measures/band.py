"""A trained classifier's proved and attacked accuracy at other radii, on a few examples."""

import dataclasses

from matplotlib.figure import Figure

from .._core.messages import Progress, Stages
from .._data import attacker
from .._reports import wording
from .._reports.figures import BLUE, tidy
from .._reports.page import Picture, Section
from .accuracy import attack
from .base import Findings, Found, Measure
from .case import Case, Head
from .ceiling import ceiling_of
from .certificates import prove
from .comparing import from_marks
from .plots import draw_band, draw_ceiling

_SHARES, _EXAMPLES = (0.0, 0.5, 1.0, 1.5, 2.0), 500
_NAMES = {"mlp": "MLP head", "linear": "linear head"}
_BY_EXAMPLE = "survived", "examples", "proved", "classes", "branching"


class Band(Measure):
    name = "band"
    part = "curve"
    title = "other radii"
    once = True
    guessed = True

    def applies(self, case: Case) -> bool:
        return case.headline in case.proved and case.settings["radius"] > 0

    def cost(self, case: Case) -> float:
        return 60 * (len(_SHARES) - 1) * min(len(case.data.x_test), _EXAMPLES)

    def run(self, case: Case, progress: Progress) -> Found:
        name = case.headline or "mlp"
        data, logits = case.data.first_tests(_EXAMPLES), case.head(name).logits
        radii = [share * case.settings["radius"] for share in _SHARES]
        band: Found = {"radius": radii, "accuracy": [], "ceiling": [], "examples": len(data.x_test)}
        report = Stages(progress, [1] * len(radii))
        for k, radius in enumerate(radii):
            settings = attacker.at_radius(case.settings, radius)
            own, found = dataclasses.replace(case, data=data, settings=settings), None
            if _SHARES[k] != 1 or len(case.data.x_test) > _EXAMPLES:
                found = attack(own, Head(logits), report[k]) | prove(own, Head(logits), marked=True)
            band["accuracy"].append(found)
            band["ceiling"].append(ceiling_of(own))
        return band | {"head": name}

    def completed(self, case: Case, found: Found) -> Found:
        """What branching proved at the run's radius holds at any smaller one."""
        main, rows = case.told["accuracy"][found.get("head", "mlp")], []
        branched = main.get("branching", {}).get("proved")
        for share, own in zip(_SHARES, found["accuracy"], strict=True):
            if own and "proved" in own and branched and share <= 1:
                either = from_marks(own["proved"]) | from_marks(branched)[:_EXAMPLES]
                own = own | {"certified": float(either.mean())}
            rows.append({k: v for k, v in (own or main).items() if k not in _BY_EXAMPLE})
        return found | {"accuracy": rows}

    def section(self, findings: Findings) -> Section | None:
        if not (band := findings.results.get("band")):
            return None
        figure = Figure(figsize=(7, 3.4), layout="constrained")
        axes = figure.subplots()
        draw_band(axes, band["radius"], band["accuracy"], _NAMES[band.get("head", "mlp")], BLUE)
        draw_ceiling(axes, band["radius"], band["ceiling"])
        threat = wording.threat(findings.results["settings"] | {"radius": band["radius"]})
        tidy(axes, title=f"Robust accuracy on {band['examples']:,} examples", xlabel=threat)
        figure.legend(loc="outside right upper", frameon=False)
        return Section(
            picture=Picture(figure, "band.png", "Certified and attacked accuracy by radius"),
            explanation="No classifier can beat the **ceiling** on these examples. Any branching "
            "is at the run's radius alone, so more could be proved at the others.",
        )
