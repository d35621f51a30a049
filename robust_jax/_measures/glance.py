"""A first verdict on a costly model, from a few examples. The full one takes its place."""

from .._attacks.smallest import gradients
from .._core.messages import Progress
from . import curve
from .base import Findings, Found, Measure
from .case import Case
from .search import Search, gallery_of

_EXAMPLES, _ITEMS = 96, 3000


class Glance(Measure):
    name = "glance"
    title = "first look"
    once = True
    passing = True

    def _of(self, case: Case) -> str | None:
        both = curve.Curve(), Search()
        return next(
            (each.name for each in both if case.wants(each.name) and each.applies(case)), None
        )

    def wanted(self, case: Case) -> bool:
        return case.main and case.costly and case.queries > 1.5 * _EXAMPLES and bool(self._of(case))

    def cost(self, case: Case) -> float:
        return _EXAMPLES * gradients(0)

    def run(self, case: Case, progress: Progress) -> Found:
        if (name := self._of(case)) == Search.name:
            found = Search().smallest(
                case, _EXAMPLES, progress, gallery_of(case, case.encode, _ITEMS)
            )
        else:
            found = curve.Curve().smallest(case, _EXAMPLES, progress)
        found.first_look()
        return curve.figures(case, found) | {"of": name, "spent": found.spent}

    def sentence(self, findings: Findings) -> str | None:
        found = findings.results.get(self.name)
        if not found or found["of"] in findings.results:
            return None
        measure = Search() if found["of"] == Search.name else curve.Curve()
        verdict = measure.verdict(found, findings.results["settings"])
        return f"{verdict} This is a first look, by a short attack on {_EXAMPLES} examples."
