"""What an attacked code still tells about its input's cluster. It needs no labels."""

import dataclasses
import functools

from .._core.messages import Progress
from .._estimators import masking
from .._estimators.retained import retained_information
from .._reports.page import Section
from .base import Findings, Found, Measure, Panel
from .case import MOST_FOR_INFORMATION, Case
from .comparing import lead
from .effort import ATTACK_STEPS, share
from .plots import draw_estimates

_EXPLANATION = (
    "The inputs are grouped into clusters of similar ones, with no labels. **Retained** is what "
    "the code of an attacked input still tells about its cluster, and **at most** is all there is "
    "to tell. A nat is 1.44 bits, and ± is one standard error. Of the figures that need no labels, "
    "it follows robust accuracy most closely."
)
_MASKED = "? The gradients look masked, so every figure under attack may still be too high."


def cell(estimate: Found) -> str:
    mark = "*" if estimate["saturated"] else " "
    return f"{estimate['nats']:z.2f} ± {estimate['stderr']:.2f}{mark}"


def _tests(case: Case) -> int | None:
    """Beside an accuracy it is a control, and a cheap one."""
    return 2 * case.effort.sample if case.effort.sample and case.data.labels else None


class Retained(Measure):
    name = "retained"
    title = "retained information"
    shared = "information"
    in_nats = True
    after = ("glance",)

    def cost(self, case: Case) -> float:
        scoring = (
            2 * ATTACK_STEPS * (len(case.data.x_test[: _tests(case)]) + case.effort.batch_size)
        )
        scoring *= case.draws or 1
        return case.probe_cost(self._steps(case)) + scoring + masking.COST

    def _steps(self, case: Case) -> int:
        return share(0.5, case.settings["critic_steps"])

    def run(self, case: Case, progress: Progress) -> Found:
        x, split = case.split(MOST_FOR_INFORMATION, _tests(case))
        if case.effort.head:
            split = dataclasses.replace(split, validation=split.validation[:1])
        key, (encode, masked) = case.information_keys[1], case.attackable
        probing = case.probe_budget | {"steps": self._steps(case)}
        found = retained_information(
            key, encode, x, case.ball, split, ATTACK_STEPS, probing, progress, case.teacher
        )
        return {"retained": dataclasses.asdict(found), "masked": masked}

    def section(self, findings: Findings) -> Section | None:
        if not (rows := findings.having("information", "retained")):
            return None
        if "retained" in findings.results.get("baseline", ()):
            rows[findings.raw] = findings.results["baseline"]
        cells = {}
        for label, found in rows.items():
            mark = "?" if found.get("masked") else ""
            cells[label] = [mark + cell(found["retained"]), f"{found['retained']['cap']:.2f}"]
        notes = [_MASKED] if any(found.get("masked") for found in rows.values()) else []
        title = "Information retained under attack, nats (compare encoders by this)"
        table = findings.table(["retained ", "at most"], cells)
        return Section(title, table, 1, notes, _EXPLANATION)

    def sentence(self, findings: Findings) -> str | None:
        if not (kept := findings.main.get("information", {}).get("retained")):
            return None
        nats = f"{kept['nats']:z.2f} ± {kept['stderr']:.2f} of {kept['cap']:.2f} nats"
        if not findings.main.get("accuracy"):
            return f"{findings.opening}the code retains {nats} under attack.{findings.comparison()}"
        for key, name in findings.names.items():
            other = findings.rows[key]
            by_accuracy = lead(findings.leading(findings.main), findings.leading(other))
            if by_accuracy * lead(kept, other["information"]["retained"]) < 0:
                return (
                    f"Retained information ranks it and {name} the other way; trust the accuracy, "
                    "which reads your labels and not only clusters of similar inputs."
                )
        return f"The code retains {nats}." if findings.axis == "radius" else None

    def panels(self, findings: Findings) -> list[Panel]:
        if not findings.having("information", "retained"):
            return []
        shown = {"retained": "under attack"}
        return [functools.partial(draw_estimates, findings, "Information retained", shown)]
