"""The measure of Zhu et al. (2020): the information that critics find between input and code."""

import functools
import math

from .._core.messages import Progress
from .._estimators.vulnerability import critics_estimates
from .._reports.page import Section
from .base import Findings, Found, Measure, Panel
from .case import Case
from .comparing import lead
from .effort import ATTACK_STEPS, share
from .plots import draw_estimates
from .retained import cell

_ESTIMATES = {"clean": "clean", "attacked": "attacked", "attacked_frozen": "frozen critic"}
_EXPLANATION = (
    "**Clean** is the mutual information that a critic finds between inputs and their codes. "
    "**Frozen critic** is the same while an attacker works against that critic, as in Zhu et al. "
    "(2020). **Attacked** is after a new critic has learned the attacked inputs, and **drop** is "
    "clean less attacked. All are estimates, and none is a guarantee of robustness."
)
_WHY = (
    "Go by the retained information. The mutual information asks only whether a code tells which "
    "input it came from, and it can do so after the attacker has changed what it says."
)


class Critics(Measure):
    name = "critics"
    title = "the paper's measure"
    shared = "information"
    in_nats = True
    after = ("glance",)

    def applies(self, case: Case) -> bool:
        return not case.draws

    def cost(self, case: Case) -> float:
        effort, train = case.effort, len(case.data.x_train[: case.effort.train])
        steps = share(effort.contested, case.settings["critic_steps"])
        tests = len(case.data.x_test[: effort.critic_tests])
        examples = min(train, effort.critic_train) + tests
        validated = min(max(train // 8, effort.batch_size), examples // 8) * math.ceil(steps / 50)
        return 3 * steps * effort.batch_size + ATTACK_STEPS * (3 * examples + tests + validated)

    def run(self, case: Case, progress: Progress) -> Found:
        x, split = case.split(case.effort.critic_train, case.effort.critic_tests)
        keys, steps = tuple(case.information_keys[1:]), case.settings["critic_steps"]
        counts = steps, share(case.effort.contested, steps), ATTACK_STEPS
        found = critics_estimates(keys, case.attackable[0], x, case.ball, split, *counts, progress)
        named = dict(zip(_ESTIMATES, map(vars, found), strict=True))
        return named | {"drop": found[0].nats - found[1].nats}

    def section(self, findings: Findings) -> Section | None:
        if not (rows := findings.having("information", "clean")):
            return None
        cells = {}
        for label, found in rows.items():
            known = not (found["attacked"]["saturated"] or _critic_failed(found))
            drop = f"{found['drop']:.2f}" if known else "n/a"
            cells[label] = [*(cell(found[name]) for name in _ESTIMATES), drop]
        table = findings.table([*(f"{label} " for label in _ESTIMATES.values()), "drop"], cells)
        title = "Mutual information between input and code, nats"
        return Section(title, table, 1, _notes([*rows.values()]), _EXPLANATION)

    def news(self, findings: Findings) -> str:
        return "".join(each.text() for each in self.sections(findings))

    def sentence(self, findings: Findings) -> str | None:
        """Speaks where this measure would mislead."""
        rows = {key: row.get("information", {}) for key, row in findings.rows.items()}
        if any(found.get("masked") or {"retained", "clean"} - {*found} for found in rows.values()):
            return None
        if findings.axis != "radius":
            return _ranks_otherwise({name: rows[key] for key, name in findings.names.items()})
        return _hides_a_loss(rows[0], findings.main["information"]) if 0 in rows else None

    def panels(self, findings: Findings) -> list[Panel]:
        if not findings.having("information", "clean"):
            return []
        title = "Information of input and code"
        return [functools.partial(draw_estimates, findings, title, _ESTIMATES)]


def _critic_failed(found: Found) -> bool:
    """A code cannot tell more about an input's cluster than about the input."""
    retained = found.get("retained", {"nats": 0, "stderr": 0})
    return bool(found["clean"]["nats"] < 0.05 < retained["nats"] - 2 * retained["stderr"])


def _notes(rows: list[Found]) -> list[str]:
    cap = f"{rows[0]['clean']['cap']:.2f} nats"
    notes = [f"The estimator can report at most {cap}."]
    if any(found[name]["saturated"] for found in rows for name in _ESTIMATES):
        notes = [f'* Saturated: near the estimator\'s cap of {cap}, so read it as "at least".']
    if any(found["attacked"]["saturated"] for found in rows):
        notes.append("n/a: clean and attacked are both saturated. Compare what is retained.")
    if any(map(_critic_failed, rows)):
        notes.append("A clean figure near 0 means that the critic failed. Raise --critic-steps.")
    return notes


def _ranks_otherwise(encoders: dict[str, Found]) -> str | None:
    def loss(found: Found) -> float:
        return found["clean"]["nats"] - found["attacked_frozen"]["nats"]

    best, *others = sorted(encoders, key=lambda name: -encoders[name]["retained"]["nats"])
    top = encoders[best]
    for name in others:
        other = encoders[name]
        favoured = lead(top["attacked"], other["attacked"]) < 1 or loss(other) <= loss(top)
        if lead(top["retained"], other["retained"]) == 1 and favoured:
            return (
                f"More information is retained by {best} than by {name} "
                f"({top['retained']['nats']:z.2f} against {other['retained']['nats']:z.2f} nats), "
                f"though the mutual information does not always favour it. {_WHY}"
            )
    return None


def _hides_a_loss(clean: Found, attacked: Found) -> str | None:
    before, after = clean["retained"]["nats"], attacked["retained"]["nats"]
    whole, left = attacked["clean"]["nats"], attacked["attacked"]["nats"]
    if min(before, whole) < 0.1 or left / whole - after / before < 0.2:
        return None
    capped = attacked["clean"]["saturated"]  # Then the whole is larger than it was measured to be.
    about = "about " if attacked["attacked"]["saturated"] else "at most " * capped
    return (
        f"The attack leaves {about}{min(left / whole, 1):.0%} of the mutual information, but only "
        f"{after / before:.0%} of the retained information. {_WHY}"
    )
