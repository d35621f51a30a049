"""The accuracy that is proved. A classifier that cannot be bounded goes without."""

import numpy as np

from .._backend.batches import FEW, in_batches
from .._backend.converted import Unconvertible
from .._certificates.accuracy import BUDGET, check_rules, proofs
from .._certificates.program import NoRule
from .._core.callables import as_traced
from .._core.messages import Progress, Stages
from .._reports.page import Section, filled
from .base import Findings, Found, Measure
from .case import Case, Head

_WORTH_PROVING = 0.05
_CONVERSION = "the PyTorch module cannot be converted to JAX: "
_EXPLANATION = (
    "**Certified** counts the examples that are proved to survive every attack. On these examples "
    "the truth lies between it and **robust**. A blank was not tried."
)


def prove(case: Case, head: Head, progress: Progress | None = None, linear: bool = False) -> Found:
    """The share that is proved, or the operation that prevents it.

    Most networks' bounds are empty, so the rest are not tried if none of the first few is proved.
    """
    model, x, ball = as_traced(head.bare or head.logits), case.tests, case.ball
    y = case.labels_for(head)
    try:
        check_rules(model, x, ball)
    except NoRule as error:
        return {"certified": None, "unbounded": error.operation}
    except Unconvertible as error:
        return {"certified": None, "unbounded": _CONVERSION + error.reason}
    if not np.any(ball.radius):
        proved = in_batches(as_traced(head.logits), x).argmax(axis=1) == y
    elif linear:
        proved = proofs(model, x, y, ball, (None,), progress)
    else:
        budgets = (None,) if case.costly else (None, BUDGET)
        proved = proofs(model, x[: 2 * FEW], y[: 2 * FEW], ball, budgets, None)
        if proved.any() and len(proved) < len(x):
            proved = proofs(model, x, y, ball, budgets, progress)
    return {"certified": float(proved.sum() / len(x)), "unbounded": None}


class Certificates(Measure):
    name = "certificates"
    title = "certificates"
    shared = "accuracy"

    def applies(self, case: Case) -> bool:
        return bool(case.proved)

    def cost(self, case: Case) -> float:
        examples = len(case.data.x_test) if case.on_bounds else 2 * FEW
        return 6 * examples * len(case.proved)

    def run(self, case: Case, progress: Progress) -> Found:
        report = Stages(progress, [1] * len(case.proved))
        return {name: prove(case, case.head(name), report[k]) for k, name in enumerate(case.proved)}

    def news(self, findings: Findings) -> str:
        head = findings.judged(findings.main)
        if head and (proved := findings.main["accuracy"][head].get("certified")):
            return filled(
                f"{findings.opening}{findings.spoken[head]} is proved to keep {proved:.1%}."
            )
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
        weak = found["certified"] is not None and 2 * found["certified"] < found["robust"]
        if weak and found["robust"] > _WORTH_PROVING and not findings.on_bounds:
            state = "prove little" if found["certified"] else "are empty"
            notes.append(
                f"The bounds {state} for {whose}, as for most networks that were not trained on "
                "them: robust-jax train --objective certified trains one that is."
            )
        return Section("What is proved", notes=notes, explanation=_EXPLANATION)
