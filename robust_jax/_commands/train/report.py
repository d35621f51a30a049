"""A training run's results, as results.json has them and as its report does."""

from typing import Any

from ..._measures import summary, survey
from ..._measures.base import Findings
from ..._reports import wording
from ..._reports.page import Report, Section
from ..._training import objectives

Results = dict[str, Any]

_NAMES = {"robust": "the robust encoder", "infomax": "the InfoMax encoder"}
_ABOUT = (
    "The infomax encoder is the same network, trained to tell inputs apart with no attacker. The "
    "two may differ in objective as well as in attacker, and InfoMax can do worse than no encoder "
    "at all. Any heads are trained with labels on the frozen encoders: under attack (adversarial), "
    "on interval bounds, or on clean inputs (standard)."
)


def stored(found: Results) -> Results:
    """With all that is proved under one key."""
    proved = {}
    for head, figures in found.setdefault("accuracy", {}).get("robust", {}).items():
        if "certified" in figures:
            proved[head] = {name: figures.pop(name) for name in ("certified", "unbounded")}
    band, floor = found.pop("band", None), found.pop("floor", None)
    return found | {"certified": {"accuracy": proved, "band": band, "information": floor}}


def findings(results: Results) -> Findings:
    rows = {name: survey.row(results, name) for name in _NAMES}
    proved = results.get("certified", {})
    survey.merge(rows["robust"], {"accuracy": proved.get("accuracy", {})})
    how = "on bounds" if proved.get("information") else "adversarial"
    heads = {"mlp": f"MLP, {how}", "linear": f"linear, {how}", "baseline": "MLP, adversarial"}
    return Findings(
        results | {"band": proved.get("band"), "floor": proved.get("information")},
        "encoder",
        rows,
        _NAMES,
        "With the robust encoder, ",
        heads | {"mlp_standard": "MLP, standard", "linear_standard": "linear, standard"},
        spoken={"mlp": "an MLP head"},
        drawn={"mlp": "Robust MLP head"},
    )


def headline(results: Results) -> str:
    settings = results["settings"]
    objective = objectives.named(settings["objective"])
    teacher = f", with {settings['teacher']} as teacher" if settings.get("teacher") else ""
    return (
        f"{wording.scored_on(results)}. The robust encoder was trained "
        f"{'with' if objective.needs_labels else 'without'} labels, by the {settings['objective']} "
        f"objective{objective.remark(settings)}{teacher}."
    )


def advice(found: Findings) -> str:
    if summary.is_ahead(found):
        return "Next, repeat it with another --seed, or see other radii with robust-jax audit."
    settings = found.results["settings"]
    remedy = objectives.named(settings["objective"]).remedy(settings)
    return (
        f"To do better, try more --steps{f' or {remedy}' if remedy else ''} under --validate, and "
        "ask robust-jax hardness whether this radius leaves room."
    )


def report(results: Results, *more: Section) -> Report:
    found, title = findings(results), "What survives the attack"
    return summary.report(found, title, headline(results), _ABOUT, advice(found), more)
