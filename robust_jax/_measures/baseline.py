"""What the raw inputs give with no encoder. It is the last row of the other measures' tables."""

import dataclasses

from .._core.callables import UNCHANGED
from .._core.messages import Progress, Stages
from .._training.heads import train_head
from .accuracy import attack
from .base import Findings, Found, Measure
from .case import Case, Head
from .effort import WHOLE
from .retained import Retained


class Baseline(Measure):
    name = "baseline"
    title = "raw inputs"
    once = True

    def needs(self, case: Case) -> tuple[str, ...]:
        return ("glance",) if case.data.labels else ("glance", "retained")

    def run(self, case: Case, progress: Progress) -> Found:
        raw, data = dataclasses.replace(case, encode=UNCHANGED), case.data
        if not data.labels:
            return Retained().run(raw, progress)
        # It costs little, so no effort is spared on it.
        report, examples = Stages(progress, [1, 1]), (data.x_train, data.y_train, case.ball)
        head = train_head(
            case.key("head"), UNCHANGED, *examples, progress=report[0], **case.baseline
        )
        return attack(dataclasses.replace(raw, effort=WHOLE), Head(head.logits), report[1])

    def news(self, findings: Findings) -> str:
        if not (raw := findings.results.get("baseline")):
            return ""
        if "retained" in raw:
            return f"The raw inputs retain {raw['retained']['nats']:z.2f} nats under attack."
        return f"A head on the raw inputs gets {raw['robust']:.1%} under attack."
