"""How far hardening has moved the clean codes."""

import numpy as np

from .._backend.batches import in_batches
from .._core.messages import Progress
from .._reports.page import Section
from .base import Findings, Measure
from .case import Case


def distance(before: np.ndarray, after: np.ndarray) -> float:
    """The codes' mean squared move, over the variance of those `before`."""
    before = before.astype(np.float64)
    return np.mean((after - before) ** 2, axis=0).sum() / before.var(axis=0).sum()


class Drift(Measure):
    name = "drift"
    title = "drift"
    once = True

    def applies(self, case: Case) -> bool:
        return case.original is not None

    def run(self, case: Case, progress: Progress) -> float:
        models = filter(None, (case.original, case.encode))
        return distance(*(in_batches(model, case.tests) for model in models))

    def section(self, findings: Findings) -> Section | None:
        if (drift := findings.results.get("drift")) is None:
            return None
        note = (
            f"The clean codes moved by a mean squared distance of {drift:.2g} times the original's "
            "variance."
        )
        return Section(notes=[note])
