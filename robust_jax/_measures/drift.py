"""How far hardening has moved the clean codes."""

import numpy as np

from .._backend.batches import in_batches
from .._core.messages import Progress
from .._reports.page import Section
from .base import Findings, Measure
from .case import Case


class Drift(Measure):
    name = "drift"
    title = "drift"
    once = True

    def applies(self, case: Case) -> bool:
        return case.original is not None

    def run(self, case: Case, progress: Progress) -> float:
        models = filter(None, (case.original, case.encode))
        before, after = (in_batches(model, case.tests).astype(np.float64) for model in models)
        return np.mean((after - before) ** 2, axis=0).sum() / before.var(axis=0).sum()

    def section(self, findings: Findings) -> Section | None:
        if (drift := findings.results.get("drift")) is None:
            return None
        note = (
            f"The clean codes moved by a mean squared distance of {drift:.2g} times the original's "
            "variance."
        )
        return Section(notes=[note])
