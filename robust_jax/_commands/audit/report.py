"""An audit's results, as results.json has them and as its report does."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..._measures import linear, smoothing, summary, survey
from ..._measures.base import Findings
from ..._measures.comparing import height, lead
from ..._reports import wording
from ..._reports.page import Report, Section
from . import comparison

Results = dict[str, Any]

_HEADS = {"probe": "probe", "model": "the model's own", "baseline": "probe"}
_SPOKEN = {"model": "the model itself", "probe": "a probe on the code"}
_ABOUT = (
    "Given labels, the **probe** is an MLP trained on the frozen codes under attack, anew at each "
    "radius."
)
_UNKNOWN = "If the model was trained on these examples, every figure flatters it."
_QUICK = (
    "--quick gives up the sweep of radii, the weakest features and the longest attacks. Its "
    "probes and critics train briefly, so a full audit may find that more survives them."
)
_RANDOM = Section(
    notes=[
        "The model is random. Attacks follow its mean gradient, and figures are means over draws "
        "that no attack has seen. Nothing is certified, no curve is drawn, and saliency is of one "
        "draw. A random encoder goes without a search, the paper's measure and the weakest "
        "features."
    ]
)


def stored(found: Results, radii: list[float]) -> Results:
    """With a list for each classifier."""
    each = found.pop("accuracy", [{}])
    heads = {name: [own[name] for own in each] for name in each[0]}
    return {"radius": radii, "features": None, **found, **heads}


def joined(audits: list[Results]) -> Results:
    left_out = "format_version", "versions", "hardware", "caveats", "reading", "defaults", "source"
    models = {
        each["settings"]["model"]: {k: v for k, v in each.items() if k not in left_out}
        for each in audits
    }
    return {"models": models, "examples": audits[0]["examples"]}


def _by_radius(results: Results) -> Findings:
    heads: list[str] = [name for name in ("model", "probe") if name in results]
    rows = {}
    for k, radius in enumerate(results["radius"]):
        rows[radius] = survey.row(results, k)
        if heads:
            rows[radius]["accuracy"] = {name: results[name][k] for name in heads}
    main = min(rows, key=lambda radius: abs(radius - results["settings"]["main_radius"]))
    spoken = {head: name for head, name in _SPOKEN.items() if head in heads}
    rows[main]["search"] = results.get("search")
    opening = f"At {wording.radius(results['settings'], main)}, "
    drawn = {head: head for head in heads}
    return Findings(results, "radius", rows, {main: "the model"}, opening, _HEADS, spoken, drawn)


def _advice(found: Findings, hardens: bool) -> str:
    ours, raw = found.leading(found.main) or {}, found.results.get("baseline")
    if "smoothing" in found.main:
        return (
            "More --draws prove more. A model that was not trained under the noise gains from "
            "robust-jax train --from MODEL --noise."
        )
    if linear.is_better(found):
        return "Next, get that linear model from robust-jax train on the same table."
    shares = [each for each in (ours, found.main.get("search") or {}) if "robust" in each]
    lost = ours.get("clean", 1) > ours.get("robust", 0)
    behind = raw and lost and lead(ours, raw.get("retained", raw)) < 0
    if hardens and (behind or any(each["robust"] < each["clean"] / 2 for each in shares)):
        return "Next, harden it without labels by robust-jax train --from MODEL."
    if found.results["settings"]["effort"] == "quick":
        return "Before you quote these figures, repeat the audit without --quick."
    return "Next, try another --norm or a larger --radius, since robustness to one says little."


def _report(
    found: Findings, title: str, names: str, more: list[Section], hardens: bool, **options: Any
) -> Report:
    trained = "information" in found.main or "probe" in found.main.get("accuracy", ())
    quick = [Section(notes=[_QUICK])] * (found.results["settings"]["effort"] == "quick" and trained)
    headline = f"{names} on {wording.scored_on(found.results)}."
    about = _ABOUT if "probe" in found.spoken else ""
    advice = _advice(found, hardens)
    return summary.report(found, title, headline, about, advice, more + quick, **options)


def of_one(results: Results, shown: Sequence[Section], known: bool, random: bool) -> Report:
    """`known` says whether the model's training examples are."""
    scored = any(
        map(results.get, ("curve", "search", "model", "probe", "information", "smoothing"))
    )
    more = [*shown, *[_RANDOM] * random, *[Section(notes=[_UNKNOWN])] * (scored and not known)]
    title, name = "How much survives the attack?", results["settings"]["model"]
    return _report(_by_radius(results), title, name, more, not random)


def of_several(results: Results) -> Report:
    """At the main radius, from the model that keeps most."""
    audits = {name: _by_radius(audit) for name, audit in results["models"].items()}
    figures = {name: audit.leading(audit.main) for name, audit in audits.items()}
    if smoothed := bool(results["settings"].get("noise")):
        figures = {n: smoothing.as_figure(a.main["smoothing"], a) for n, a in audits.items()}
    ranked = sorted(audits, key=lambda name: -height(figures[name]) if all(figures.values()) else 0)
    best, settings = audits[ranked[0]], results["settings"]
    shared = {name: best.results.get(name) for name in ("baseline", "linear")}
    shared["settings"] = settings | {"radius": settings["main_radius"]}
    found = Findings(
        results | shared,
        "model",
        {name: audits[name].main for name in ranked},
        {name: name for name in ranked},
        f"{best.opening}{ranked[0]} keeps most: ",
        _HEADS,
        spoken={"model": "its own head", "probe": "a probe on its code"},
        drawn={"judged": "Own head, or else a probe"},
    )
    runner_up = figures[ranked[0]] and figures[ranked[1]]
    if runner_up and lead(figures[ranked[0]], runner_up, found.pairs) < 1:
        opening = f"{best.opening}no model is clearly the best. First is {ranked[0]}: "
        found = dataclasses.replace(found, opening=opening)
    if smoothed:
        found = dataclasses.replace(found, opening=f"For {ranked[0]}, ")
    links = {name: audit["folder"] for name, audit in results["models"].items()}
    more = [Section("Each model's own report, with the other radii", links=links)]
    first = comparison.sections(found, {name: audits[name].results for name in ranked})
    title, names = "Which model survives best?", " and ".join(audits)
    page = _report(found, title, names, more, hardens=False, first=first)
    said = page.conclusion or comparison.conclusion(found)
    return dataclasses.replace(page, results=results, conclusion=said)
