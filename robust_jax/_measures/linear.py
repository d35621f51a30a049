"""On a table, a robust linear model of the raw columns. Its certificate is exact."""

import dataclasses

from .._core.callables import UNCHANGED
from .._core.messages import Progress, Stages
from .._models.description import RAW, weights_path
from .._models.save import weights
from .._store.files import write_arrays
from .._training.heads import train_head
from ..nets import LinearHead
from .accuracy import attack
from .base import Findings, Found, Measure
from .case import Case, Head
from .certificates import prove
from .effort import WHOLE

_STEPS = 1000


def is_better(findings: Findings) -> bool:
    """A tie goes to whichever is proved."""
    linear, ours = findings.results.get("linear"), findings.leading(findings.main)
    if not (linear and ours and findings.judged(findings.main)):
        return False
    return ours["robust"] <= linear["certified"] > (ours.get("certified") or 0)


class Linear(Measure):
    name = "linear"
    part = "baseline"
    title = "linear model"
    once = True

    def applies(self, case: Case) -> bool:
        return case.data.is_table and bool(case.data.labels)

    def run(self, case: Case, progress: Progress) -> Found:
        data, report = case.data, Stages(progress, [1, 1])
        trained = train_head(
            case.key("head"),
            UNCHANGED,
            data.x_train,
            data.y_train,
            case.ball,
            head=LinearHead(data.classes),
            certified=case.ball.norm == "linf",  # Intervals would widen any other ball.
            steps=_STEPS,
            progress=report[0],
        )
        if case.folder and case.headline:
            arrays = weights({}, trained.history, {"linear": trained.logits})
            write_arrays(weights_path(case.folder, RAW), arrays)
        raw, head = dataclasses.replace(case, encode=UNCHANGED, effort=WHOLE), Head(trained.logits)
        return attack(raw, head, report[1]) | prove(raw, head, linear=True)

    def sentence(self, findings: Findings) -> str | None:
        if not (found := findings.results.get("linear")):
            return None
        verdict = (
            ", so it is the better choice against this attacker" if is_better(findings) else ""
        )
        return (
            f"A robust linear model of the raw columns gets {found['certified']:.1%} under attack, "
            f"by proof, and {found['clean']:.1%} without{verdict}."
        )
