"""The accuracy that a run is about. It is told before any control is scored."""

from .._core.messages import Progress
from .._reports.page import filled
from . import accuracy
from .base import Findings, Found, Measure
from .case import Case


class Headline(Measure):
    name = "headline"
    title = "accuracy"
    shared = "accuracy"
    part = "accuracy"
    guessed = True

    def applies(self, case: Case) -> bool:
        return bool(case.first)

    def cost(self, case: Case) -> float:
        return sum(accuracy.costs(case, case.first))

    def run(self, case: Case, progress: Progress) -> Found:
        return accuracy.scored(case, case.first, progress)

    def news(self, findings: Findings) -> str:
        if not (head := findings.judged(findings.main)):
            return ""
        found = accuracy.survives(findings.main["accuracy"][head])
        return filled(f"{findings.opening}{findings.spoken[head]} gets {found}.")
