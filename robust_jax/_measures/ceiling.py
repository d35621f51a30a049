"""The robust accuracy that no classifier can beat on the examples that are scored."""

import numpy as np

from .._core.messages import InputError, Progress
from .._hardness import ceiling
from .._reports import wording
from .._reports.page import Section
from .base import Findings, Measure
from .case import Case

_EXPLANATION = (
    "The attacker can make some examples of different classes identical, and so no classifier "
    "beats the **ceiling** on these examples."
)


def ceiling_of(case: Case) -> float | None:
    """None if they are too many."""
    x, y = case.data.x_test, case.data.y_test
    counts = np.unique_counts(y).counts
    try:
        ceiling.check_size(counts, "")
    except InputError:
        return None
    return ceiling.accuracy_ceiling(x, y, case.ball).accuracy if len(counts) > 1 else 1.0


class Ceiling(Measure):
    name = "ceiling"
    title = "ceiling"

    def applies(self, case: Case) -> bool:
        return bool(case.data.labels)

    def run(self, case: Case, progress: Progress) -> float | None:
        return ceiling_of(case)

    def section(self, findings: Findings) -> Section | None:
        if not (found := findings.having("ceiling")) or findings.axis != "radius":
            return None
        if {*found.values()} == {1}:
            most = wording.radius(findings.results["settings"], max(findings.rows))
            return Section(notes=[f"Up to {most} the data allow a robust accuracy of 100%."])
        cells = {label: ["n/a" if c is None else f"{100 * c:.1f}"] for label, c in found.items()}
        notes = ["n/a: too many --examples for the ceiling."] if None in found.values() else []
        table = findings.table(["ceiling"], cells)
        return Section("What no classifier can beat, per cent", table, 1, notes, _EXPLANATION)
