"""The information that is proved, of an encoder that was trained on bounds."""

import dataclasses

from .._core.messages import Progress
from .._estimators.certified import certified_information
from .._reports.page import Section
from .base import Findings, Found, Measure
from .case import MOST_FOR_INFORMATION, Case


class Floor(Measure):
    name = "floor"
    part = "certificates"
    in_nats = True
    title = "certified information"
    once = True

    def applies(self, case: Case) -> bool:
        return case.on_bounds

    def cost(self, case: Case) -> float:
        return 2 * min(len(case.data.x_train), 5 * MOST_FOR_INFORMATION)

    def run(self, case: Case, progress: Progress) -> Found:
        found = certified_information(
            case.key("information"),
            case.encode,
            case.train[: 5 * min(MOST_FOR_INFORMATION, case.most_held)],
            case.ball,
            held_out=case.tests[: case.most_held],
            steps=case.settings["head_steps"],
            progress=progress,
        )
        return dataclasses.asdict(found)

    def section(self, findings: Findings) -> Section | None:
        if not (floor := findings.results.get("floor")):
            return None
        if floor["nats"] < 0.005:
            return Section(notes=["Nothing is proved about the information that the code keeps."])
        note = (
            f"No attack can leave the robust encoder less than {floor['nats']:.2f} nats about its "
            f"input ({floor['confidence']:.0%} confidence). Before the allowance for sampling, "
            f"which shrinks with more examples, that floor is {floor['on_sample']:.2f}. This "
            f"proof cannot show more than {floor['cap']:.2f}."
        )
        return Section(notes=[note])
