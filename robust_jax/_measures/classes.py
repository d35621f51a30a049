"""Each class's accuracy, since a good mean can hide a poor class."""

import numpy as np

from .._attacks.accuracy import share_interval
from .._data.dataset import Dataset
from .._reports.figures import shorten
from .._reports.page import Section
from .base import Findings, Found

_LISTED = 12
_GAP = 0.02  # A class that trails the mean by less is not worth a sentence.


def figures(data: Dataset, survived: np.ndarray, right: np.ndarray | None = None) -> Found:
    """By label. A random model has no record of which clean examples it gets `right`."""
    found = {}
    for index in np.unique(data.y_test):
        own = data.y_test == index
        clean = None if right is None else right[own].mean()
        each = {"examples": own.sum(), "clean": clean, "robust": survived[own].mean()}
        found[str(data.labels[index])] = each
    return found


def _from_weakest(findings: Findings) -> list[tuple[str, Found]]:
    each = (findings.leading(findings.main) or {}).get("classes", {})
    return sorted(each.items(), key=lambda item: (item[1]["robust"], -item[1]["examples"]))


def sentence(findings: Findings) -> str:
    ours = findings.leading(findings.main) or {}
    for label, found in _from_weakest(findings)[:1]:
        if found["robust"] < ours["robust"] - _GAP:
            return (
                f" The weakest class is {shorten(label, 40)}, at {found['robust']:.1%} of "
                f"{found['examples']:,} examples."
            )
    return ""


def section(findings: Findings) -> Section | None:
    if not (ranked := _from_weakest(findings)):
        return None
    table = [["class", "examples", "clean", "robust", "95% interval"]]
    for label, found in ranked[:_LISTED]:
        ends = share_interval(round(found["robust"] * found["examples"], 6), found["examples"])
        clean = "n/a" if found["clean"] is None else f"{100 * found['clean']:.1f}"
        robust, interval = 100 * found["robust"], " to ".join(f"{100 * end:.1f}" for end in ends)
        table.append(
            [shorten(label, 30), f"{found['examples']:,}", clean, f"{robust:.1f}", interval]
        )
    notes = []
    if len(ranked) > _LISTED:
        notes = [f"These are the weakest {_LISTED} of {len(ranked):,}. results.json has all."]
    whose = findings.spoken[findings.judged(findings.main) or ""]
    text = f"These are the figures of {whose}, at the main radius. The weakest of many small "
    text += "classes may be chance."
    of = f" of {next(iter(findings.names))}" if findings.axis == "model" else ""
    return Section(f"Accuracy{of} by class, per cent", table, 1, notes, text)
