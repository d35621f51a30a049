"""An audit's results, as results.json has them and as its report does."""

import dataclasses
from typing import Any

from ..._measures import summary, survey
from ..._measures.base import Findings, height, lead
from ..._reports import wording
from ..._reports.page import Report, Section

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
RANDOM = Section(
    notes=[
        "The model is random. Attacks follow its mean gradient, and figures are means over draws "
        "that no attack has seen. Nothing is certified, and saliency is of one draw. A random "
        "encoder goes without the paper's measure and the weakest features."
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
    heads: list[str] = [name for name in ("probe", "model") if name in results]
    rows = {}
    for k, radius in enumerate(results["radius"]):
        rows[radius] = survey.row(results, k)
        rows[radius]["accuracy"] = {name: results[name][k] for name in heads}
    main = min(rows, key=lambda radius: abs(radius - results["settings"]["main_radius"]))
    spoken = {head: name for head, name in _SPOKEN.items() if head in heads}
    opening, drawn = f"At radius {main:.4g}, ", {head: head for head in heads}
    return Findings(results, "radius", rows, {main: "the model"}, opening, _HEADS, spoken, drawn)


def _advice(found: Findings) -> str:
    ours, raw = found.leading(found.main) or {}, found.results.get("baseline")
    lost = ours.get("clean", 1) > ours.get("robust", 0)
    if raw and lost and lead(ours, raw.get("retained", raw)) < 1:
        return (
            "Next, harden it without labels by robust-jax train --from MODEL, or train a small "
            "encoder on it with --teacher MODEL."
        )
    if found.results["settings"]["effort"] == "quick":
        return "Before you quote these figures, repeat the audit without --quick."
    return "Next, try another --norm or a larger --radius, since robustness to one says little."


def _report(found: Findings, title: str, names: str, more: list[Section]) -> Report:
    quick = [Section(notes=[_QUICK])] if found.results["settings"]["effort"] == "quick" else []
    headline = f"{names} on {wording.scored_on(found.results)}."
    return summary.report(found, title, headline, _ABOUT, _advice(found), quick + more)


def of_one(results: Results, shown: list[Section], known: bool) -> Report:
    """`known` says whether the model's training examples are."""
    shown = shown if known else [Section(notes=[_UNKNOWN]), *shown]
    title = "How much survives the attack?"
    return _report(_by_radius(results), title, results["settings"]["model"], shown)


def of_several(results: Results) -> Report:
    """At the main radius, from the model that keeps most."""
    audits = {name: _by_radius(audit) for name, audit in results["models"].items()}
    ranked = sorted(audits, key=lambda name: -height(audits[name].leading(audits[name].main)))
    best, settings = audits[ranked[0]], results["settings"]
    shared = {"baseline": best.results["baseline"]}
    shared["settings"] = settings | {"radius": settings["main_radius"]}
    found = Findings(
        results | shared,
        "model",
        {name: audits[name].main for name in ranked},
        {name: name for name in ranked},
        f"{best.opening}{ranked[0]} keeps most: ",
        _HEADS,
        spoken={"probe": "a probe on its code"},
        drawn={"probe": "A probe on the code"},
    )
    links = {name: audit["folder"] for name, audit in results["models"].items()}
    more = [Section("Each model's own report, with the other radii", links=links)]
    page = _report(found, "Which model survives best?", " and ".join(audits), more)
    return dataclasses.replace(page, results=results)
