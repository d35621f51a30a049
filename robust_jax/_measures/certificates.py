"""The accuracy that is proved. A classifier that cannot be bounded goes without."""

import numpy as np

from .._backend.batches import FEW, in_batches
from .._backend.converted import Unconvertible
from .._certificates.accuracy import BUDGET, check_rules, proofs
from .._certificates.program import NoRule
from .._core.callables import as_traced
from .._core.messages import Progress, Stages
from .._reports.page import Section, filled
from . import branching
from .accuracy import proved_share
from .base import Findings, Found, Measure
from .case import Case, Head
from .comparing import as_marks

_WORTH_PROVING = 0.05
_BRANCHING = 10_000  # A guess at the gradients for one example.
_CONVERSION = "the PyTorch module cannot be converted to JAX: "
_EXPLANATION = (
    "**Certified** counts the examples that are proved to survive every attack. On these examples "
    "the truth lies between it and **robust**. A blank was not tried."
)


def prove(
    case: Case,
    head: Head,
    progress: Progress | None = None,
    linear: bool = False,
    marked: bool = False,
) -> Found:
    """The share that plain bounds prove, and if `marked` which, or what prevents any proof."""
    if obstacle := _obstacle(case, head):
        return {"certified": None, "unbounded": obstacle}
    proved = _plainly(case, head, progress, linear)
    which = {"proved": as_marks(proved)} if marked else {}
    return {"certified": float(proved.mean()), "unbounded": None, **which}


def _obstacle(case: Case, head: Head) -> str | None:
    try:
        check_rules(as_traced(head.bare or head.logits), case.tests, case.ball)
    except NoRule as error:
        return error.operation
    except Unconvertible as error:
        return _CONVERSION + error.reason
    return None


def _plainly(case: Case, head: Head, progress: Progress | None, linear: bool) -> np.ndarray:
    """Most networks' bounds are empty, so the rest are not tried if the first few all fail."""
    model, x, ball = as_traced(head.bare or head.logits), case.tests, case.ball
    y = case.labels_for(head)
    if not np.any(ball.radius):
        return in_batches(as_traced(head.logits), x).argmax(axis=1) == y
    if linear:
        return proofs(model, x, y, ball, (None,), progress)
    budgets = (None,) if case.costly else (None, BUDGET)
    first = proofs(model, x[: 2 * FEW], y[: 2 * FEW], ball, budgets, None)
    if first.any() and len(first) < len(x):
        return proofs(model, x, y, ball, budgets, progress)
    return np.pad(first, (0, len(x) - len(first)))


def _certificate(case: Case, name: str, progress: Progress) -> Found:
    head, report = case.head(name), Stages(progress, [1, 10])
    if obstacle := _obstacle(case, head):
        return {"certified": None, "unbounded": obstacle}
    most = branching.branches(case, name)
    proved = _plainly(case, head, report[0] if most else progress, linear=False)
    plain = {"certified": float(proved.mean()), "unbounded": None}
    return plain | branching.settled(case, name, proved, most, report[1]) if most else plain


class Certificates(Measure):
    name = "certificates"
    title = "certificates"
    shared = "accuracy"
    guessed = True

    def applies(self, case: Case) -> bool:
        return bool(case.proved)

    def needs(self, case: Case) -> tuple[str, ...]:
        return ("headline",) if {*case.proved} <= {*case.first} else ("headline", "accuracy")

    def cost(self, case: Case) -> float:
        examples = len(case.data.x_test) if case.on_bounds else 2 * FEW
        branched = len(case.branched) * (case.settings.get("branches") != 0)
        more = _BRANCHING * branched * min(len(case.data.x_test), branching.EXAMPLES)
        return 6 * examples * len(case.proved) + more

    def run(self, case: Case, progress: Progress) -> Found:
        report = Stages(progress, [1] * len(case.proved))
        return {name: _certificate(case, name, report[k]) for k, name in enumerate(case.proved)}

    def news(self, findings: Findings) -> str:
        head = findings.judged(findings.main)
        if head and (found := findings.main["accuracy"][head]).get("certified"):
            proved = proved_share(found)
            return filled(f"{findings.opening}{findings.spoken[head]} is proved to keep {proved}.")
        return super().news(findings)

    def section(self, findings: Findings) -> Section | None:
        heads, notes = findings.main.get("accuracy", {}), []
        spoken = {name: heads.get(head, {}) for head, name in findings.spoken.items()}
        tried = {name: found for name, found in spoken.items() if "certified" in found}
        if not tried:
            return None
        for operation in {found["unbounded"] for found in tried.values()} - {None}:
            whose = " or ".join(name for name in tried if tried[name]["unbounded"] == operation)
            lacking = "" if _CONVERSION in operation else "there is no bound for the operation "
            notes.append(f"Nothing is certified for {whose}, since {lacking}{operation}.")
        whose, found = next(iter(tried.items()))
        notes += _on_branching(found, findings)
        weak = found["certified"] is not None and 2 * found["certified"] < found["robust"]
        if weak and found["robust"] > _WORTH_PROVING and not findings.on_bounds:
            state = "prove little" if found["certified"] else "are empty"
            notes.append(
                f"The bounds {state} for {whose}, as for most networks that were not trained on "
                "them: robust-jax train --objective certified trains one that is."
            )
        return Section("What is proved", notes=notes, explanation=_EXPLANATION)


def _on_branching(found: Found, findings: Findings) -> list[str]:
    if not (record := found.get("branching")):
        return []
    tests = findings.results["examples"]["test"]
    notes, count = [], min(tests, branching.EXAMPLES)
    if found.get("certified_examples", tests) < tests:
        notes.append(f"The certified figure is of the first {count:,} examples alone.")
    if record["open"] and "proved" in record:
        notes.append(
            f"Branching left {record['open']:,} of {count:,} examples neither proved nor broken. "
            f"More --branches than {record['branches']:,} may settle some."
        )
    return notes
