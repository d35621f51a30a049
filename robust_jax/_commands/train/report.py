"""A training run's results, as results.json has them and as its report does."""

from typing import Any

from ..._measures import linear, summary, survey
from ..._measures.base import Findings
from ..._reports import wording
from ..._reports.page import Report, Section
from ..._training import objectives

Results = dict[str, Any]

_NAMES = {"robust": "the robust encoder", "infomax": "the InfoMax encoder"}
_OF_PROOFS = "certified", "unbounded", "certified_examples", "branching"
_LOW_CEILING = 0.99
_SPOKEN = {"mlp": "an MLP head", "linear": "a linear head"}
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
            proved[head] = {name: figures.pop(name) for name in _OF_PROOFS if name in figures}
    band, floor = found.pop("band", None), found.pop("floor", None)
    return found | {"certified": {"accuracy": proved, "band": band, "information": floor}}


def findings(results: Results) -> Findings:
    rows = {name: survey.row(results, name) for name in _NAMES}
    proved = results.get("certified", {})
    if proved.get("accuracy"):
        survey.merge(rows["robust"], {"accuracy": proved["accuracy"]})
    on_bounds = objectives.named(results["settings"]["objective"]).on_bounds
    how = "on bounds" if on_bounds else "adversarial"
    head = (results.get("headline") or {"head": "mlp"})["head"]
    heads = {"mlp": f"MLP, {how}", "linear": f"linear, {how}", "baseline": "MLP, adversarial"}
    return Findings(
        results | {"band": proved.get("band"), "floor": proved.get("information")},
        "encoder",
        rows,
        _NAMES,
        "With the robust encoder, ",
        heads | {"mlp_standard": "MLP, standard", "linear_standard": "linear, standard"},
        spoken={head: _SPOKEN[head]},
        drawn={head: f"Robust {_SPOKEN[head].partition(' ')[2]}"},
        on_bounds=on_bounds,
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
    if linear.is_better(found):
        return "To use that linear model, give robust-jax encode --encoder raw."
    if summary.is_ahead(found):
        return "Next, repeat it with another --seed, or see other radii with robust-jax audit."
    settings, band = found.results["settings"], found.results.get("band")
    remedy = objectives.named(settings["objective"]).remedy(settings)
    text = f"To do better, try more --steps{f' or {remedy}' if remedy else ''} under --validate"
    ceiling = band and dict(zip(band["radius"], band["ceiling"], strict=True)).get(
        settings["radius"]
    )
    if ceiling and ceiling < _LOW_CEILING:
        text += f". No classifier can pass {ceiling:.1%} here: see why with robust-jax hardness"
    return f"{text}."


def _choice(results: Results) -> list[Section]:
    scores = (results.get("headline") or {}).get("validation", {})
    if len(scores) < 2:
        return []
    note = (
        f"The report leads with {_SPOKEN[results['headline']['head']]}, and robust-jax encode uses "
        "it, since no other did clearly better on validation examples."
    )
    return [Section(notes=[note])]


def report(results: Results, *more: Section) -> Report:
    found, title = findings(results), "What survives the attack"
    sections = [*_choice(results), *more]
    return summary.report(found, title, headline(results), _ABOUT, advice(found), sections)
