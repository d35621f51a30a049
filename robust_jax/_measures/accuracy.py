"""Each classifier's accuracy, clean and under attack."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._attacks import expected
from .._attacks.accuracy import evaluate, with_finite_logits
from .._attacks.campaign import Campaign
from .._backend.batches import in_batches
from .._core.callables import as_traced
from .._core.messages import Progress, Stages
from .._core.stochastic import draws_of
from .._core.threat import Ball
from .._data import attacker
from .._reports.figures import PALETTE, tidy
from .._reports.page import Section, filled
from .._reports.tables import without_empty_columns
from .._training.heads import Classifier
from . import classes
from .base import Findings, Found, Measure, Panel
from .case import Case, Head
from .comparing import as_marks
from .plots import draw_band, draw_bars, draw_ceiling

GUESS = 60  # Gradients for one example: 11 if it falls at once, or hundreds.
_MARKS = {
    "masked": "? The gradients look masked, so this figure may still be too high.",
    "cut_short": "≤ The attacks ran out of gradients. Longer ones may break more examples.",
}
_WEAKER = "These come from weaker attacks. To rescore, pass rj.load to rj.robust_accuracy."
_EXPLANATION = (
    "**Clean** is accuracy with no attack. **PGD** is the cross-entropy attack of Zhu et al. "
    "(2020), for comparison with that paper. **Robust** counts the examples that survive every "
    "attack tried; a stronger attack could lower it. The **interval** covers the sampling of the "
    "examples. A row for the **raw inputs** is the baseline: the same head with no encoder."
)


def campaign_for(case: Case, head: Head, ball: Ball, count: int | None = None) -> Campaign:
    """On the first so many test examples."""
    x, y = case.tests[:count], case.labels_for(head)[:count]
    model = as_traced(with_finite_logits(head.logits))
    known = isinstance(head.logits, Classifier)  # Its encoder may remember these codes.
    clean = head.logits.on_clean(x) if known else in_batches(model, x)  # type: ignore[attr-defined]
    return Campaign(case.key("accuracy"), model, x, y, ball, clean, *case.batching)


def attack(case: Case, head: Head, progress: Progress | None = None) -> Found:
    """As `robust_accuracy`, within the effort's budget."""
    x, settings = case.tests, case.settings
    model = as_traced(with_finite_logits(head.logits))
    steps, size = settings["pgd_steps"], attacker.pgd_step(settings, case.data)
    earlier = _known(case, head)
    if draws_of(model, x):
        key, y = case.key("accuracy"), case.labels_for(head)
        options = steps, size, settings["batch_size"], progress, earlier, case.effort.unit
        found = expected.expected_accuracy(key, model, x, y, case.ball, *options)[0]
        more: Found = {"cut_short": False, "classes": classes.figures(case.data, found.survived)}
    else:
        campaign = campaign_for(case, head, case.ball)
        campaign.budget = case.attack_budget - head.spent
        right = campaign.standing.copy()
        found = evaluate(campaign, steps, size, progress, earlier)[0]
        more = {"cut_short": campaign.cut, "survived": as_marks(found.survived)}
        more["classes"] = classes.figures(case.data, found.survived, right)
    head.worst = found.x_adv
    names = "clean", "pgd", "robust", "interval", "masked"
    return {name: getattr(found, name) for name in names} | more | {"examples": len(x)}


def _known(case: Case, head: Head) -> np.ndarray | None:
    """The worst points inside this ball that earlier attacks have found."""
    if head.smallest is None:
        return head.worst
    radius, points = head.smallest
    rows = np.flatnonzero(radius <= case.settings["radius"])
    known = np.array(case.tests if head.worst is None else head.worst)
    known[rows] = points[rows]
    return known


def guess(case: Case) -> float:
    """Gradients for one example. A frail model takes little of a budget, and a sturdy one all."""
    return min(GUESS, case.effort.attack_budget / 2)


def _own(case: Case, name: str) -> Case:
    return case.on_a_sample() if name in case.sampled else case


def costs(case: Case, names: Sequence[str]) -> list[float]:
    """Of training each of these classifiers, and of attacking it."""
    training = case.probe_cost(case.settings["head_steps"])
    each = expected.cost(case.draws) if case.draws else guess(case)
    found: list[float] = []
    for name in names:
        found += [0 if case.heads[name] else training, each * len(_own(case, name).data.x_test)]
    return found


def scored(case: Case, names: Sequence[str], progress: Progress) -> Found:
    report = Stages(progress, costs(case, names))

    def one(name: str, k: int) -> Found:
        trained = {} if case.heads[name] else {"batch_size": case.probe_budget["batch_size"]}
        head = case.head(name, report[2 * k])
        return attack(_own(case, name), head, report[2 * k + 1]) | trained

    return {
        name: case.once(f"{case.name}-{name}", functools.partial(one, name, k))
        for k, name in enumerate(names)
    }


def _later(case: Case) -> list[str]:
    return [name for name in case.heads if name not in case.first]


class Accuracy(Measure):
    name = "accuracy"
    title = "accuracy"
    guessed = True
    after = ("glance", "curve")

    def applies(self, case: Case) -> bool:
        return bool(_later(case))

    def cost(self, case: Case) -> float:
        return sum(costs(case, _later(case)))

    def run(self, case: Case, progress: Progress) -> Found:
        return scored(case, _later(case), progress)

    def news(self, findings: Findings) -> str:
        if findings.axis == "encoder":  # The headline has told the rest.
            compared = findings.comparison(f"Under attack, {next(iter(findings.names.values()))}")
            return filled(f"{compared}{classes.sentence(findings)}".strip())
        return super().news(findings)

    def section(self, findings: Findings) -> Section | None:
        rows = [
            (label, findings.heads[head], found)
            for label, heads in findings.having("accuracy").items()
            for head, found in heads.items()
        ]
        if not rows:
            return None
        if raw := findings.results.get("baseline"):
            rows.append((findings.raw, findings.heads["baseline"], raw))
        if linear := findings.results.get("linear"):
            rows.append((findings.raw, "linear, robust", linear))
        every = [found for *_, found in rows]
        pgd = f"PGD-{findings.results['settings']['pgd_steps']}"
        table = [[findings.axis, "head", "clean", pgd, "robust", "95% interval", "certified"]]
        tests = findings.results["examples"]["test"]
        for label, head, found in rows:
            mark = "*" * (found.get("examples", tests) < tests)
            table.append([label, head + mark, *_with_proof(found)])
        notes = marks(every)
        counts = {found.get("examples", tests) for found in every} - {tests}
        if counts:
            notes.append(f"* A control, scored on the first {min(counts):,} examples.")
        if any("interval" not in found for found in every):
            notes.append(_WEAKER)
        title = "Accuracy, per cent (robust: survives every attack tried)"
        return Section(title, without_empty_columns(table), 2, notes, _EXPLANATION)

    def sections(self, findings: Findings) -> list[Section]:
        return [*filter(None, [self.section(findings), classes.section(findings)])]

    def sentence(self, findings: Findings) -> str | None:
        if not (heads := findings.main.get("accuracy")):
            return None
        spoken = (item for item in findings.spoken.items() if item[0] in heads)
        first, *others = (f"{name} gets {survives(heads[head])}" for head, name in spoken)
        said = f"{findings.opening}{first}.{findings.comparison()}{classes.sentence(findings)}"
        return " ".join([said, *(f"{text[0].upper()}{text[1:]}." for text in others)])

    def panels(self, findings: Findings) -> list[Panel]:
        if not findings.main.get("accuracy"):
            return []
        if findings.axis == "radius":
            return [functools.partial(_curves, findings)]
        return [functools.partial(_bars, findings, head) for head in findings.drawn]


def _interval(found: Found) -> str:
    return " to ".join(f"{100 * end:.1f}" for end in found.get("interval", ()))


def marks(every: list[Found]) -> list[str]:
    """The notes on the marks in these figures' cells."""
    return [text for mark, text in _MARKS.items() if any(each.get(mark) for each in every)]


def cells(found: Found) -> list[str]:
    """Clean, robust, and its interval."""
    signs = "".join(text[0] for text in marks([found]))
    return [f"{100 * found['clean']:.1f}", f"{signs}{100 * found['robust']:.1f}", _interval(found)]


def _with_proof(found: Found) -> list[str]:
    clean, *robust = cells(found)
    proved = "n/a" if found.get("unbounded") else ""
    if found.get("certified") is not None:
        proved = f"{100 * found['certified']:.1f}"
    return [clean, f"{100 * found['pgd']:.1f}", *robust, proved]


def proved_share(found: Found) -> str:
    """Such as "61.2% of the first 1,000", if branching did not reach every example."""
    count = found.get("certified_examples", 0)
    some = f" of the first {count:,}" if 0 < count < len(found.get("survived", "")) else ""
    return f"{found['certified']:.1%}{some}"


def left(found: Found, state: str = "") -> str:
    """Such as "72.5% (95% interval 67.6 to 77.0)"."""
    known = [f"95% interval {_interval(found)}"] if "interval" in found else []
    if found.get("certified"):
        known.append(f"at least {proved_share(found)} by proof")
    aside = f" ({'; '.join(known)})" if known else ""
    most = "at most " if found.get("cut_short") else ""
    return f"{most}{found['robust']:.1%}{state}{aside}"


def survives(found: Found) -> str:
    return f"{left(found, ' under attack')} and {found['clean']:.1%} without"


def _bars(findings: Findings, head: str, axes: Any) -> None:
    tests = findings.results["examples"]["test"]
    for k, (label, heads) in enumerate(findings.having("accuracy").items()):
        found = heads.get(head) or heads[findings.judged({"accuracy": heads})]
        heights = 100 * np.array([found["clean"], found["robust"]])
        ends = 100 * np.array(found.get("interval", [np.nan] * 2))
        errors = [[np.nan, abs(end - heights[1])] for end in ends]
        if sampled := found.get("examples", tests) < tests:
            axes.set_xlabel(f"* on the first {found['examples']:,} examples", fontsize=8)
        draw_bars(axes, findings, k, label, heights, errors, "{:.1f}" + "*" * sampled)
    if (head in findings.spoken or findings.axis == "model") and (
        raw := findings.results.get("baseline")
    ):
        axes.hlines(100 * raw["robust"], 0.55, 1.45, "black", ":", label="a head on the raw inputs")
    axes.set_xticks([0, 1], ["clean", "under attack"])
    tidy(axes, title=findings.drawn[head], ylabel="accuracy, per cent", ylim=(0, 108))


def _curves(findings: Findings, axes: Any) -> None:
    radii, rows = [*findings.rows], findings.rows.values()
    for head, colour in zip(findings.drawn, PALETTE, strict=False):
        draw_band(axes, radii, [row["accuracy"][head] for row in rows], head, colour)
    if raw := findings.results.get("baseline"):
        axes.plot(next(iter(findings.names)), 100 * raw["robust"], "kx", label="raw inputs")
    draw_ceiling(axes, radii, [row.get("ceiling") for row in rows])
    tidy(axes, title="Robust accuracy")
