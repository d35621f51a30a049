"""A run's results as tables and sentences, for the terminal and the report."""

import textwrap
from typing import Any

from ..._reports import conclusions
from ..._reports.band import band_notes, certified_cell
from ..._reports.tables import Table, as_text
from ..._reports.wording import (
    INFORMATION_COLUMNS,
    accuracy_notes,
    cap_note,
    information_cells,
    percentages,
    retained_cells,
    threat,
)
from .conclusion import conclusion

HEAD_LABELS = {
    "mlp": "MLP, adversarial",
    "linear": "linear, adversarial",
    "mlp_standard": "MLP, standard",
    "linear_standard": "linear, standard",
}
RETAINED = "Information retained under attack, without labels"


def headline(results: dict[str, Any]) -> str:
    settings = results["settings"]
    split = "validation" if settings["validate"] else "test"
    labels = "with" if settings["objective"] == "supervised" else "without"
    return (
        f"{settings['data']}, {results['examples']['test']:,} {split} examples, "
        f"{threat(settings, settings['radius'])}, seed {settings['seed']}.\n"
        f"The robust encoder was trained {labels} labels, by the {settings['objective']} objective"
        + (f" at β = {settings['beta']:g}" if settings.get("beta") not in (None, 1) else "")
        + (", with a clean critic, unlike the authors' code" * bool(settings.get("clean_critic")))
        + (f", with {settings['teacher']} as teacher." if settings.get("teacher") else ".")
    )


def every_head(results: dict[str, Any]) -> list[dict[str, Any]]:
    return [found for heads in results["accuracy"].values() for found in heads.values()]


def accuracy_table(results: dict[str, Any]) -> Table:
    rows = [(e, h, found) for e, heads in results["accuracy"].items() for h, found in heads.items()]
    rows += [("raw inputs", "mlp", results["baseline"])] if "baseline" in results else []
    table = [["encoder", "head", "clean", f"PGD-{results['settings']['pgd_steps']}", "robust"]]
    for encoder, head, found in rows:
        bounded = encoder == "robust" and results["settings"]["objective"] == "certified"
        label = HEAD_LABELS[head].replace("adversarial", "on bounds" if bounded else "adversarial")
        table.append([encoder, label, *percentages(found)])
    if not all("interval" in found for *_, found in rows):
        return table
    ends = ["95% interval", *(conclusions.interval(found) for *_, found in rows)]
    table = [[*row, end] for row, end in zip(table, ends, strict=True)]
    if not (proved := results.get("certified", {}).get("accuracy")):
        return table
    cells = (
        certified_cell(proved.get(head, {}) if name == "robust" else {}) for name, head, _ in rows
    )
    return [[*row, cell] for row, cell in zip(table, ["certified", *cells], strict=True)]


def certificate_notes(results: dict[str, Any]) -> list[str]:
    proved, notes = results.get("certified", {}), []
    if proved.get("accuracy"):
        found = results["accuracy"]["robust"]["mlp"] | proved["accuracy"]["mlp"]
        notes += band_notes(found, "the MLP head", results["settings"]["objective"] == "certified")
    if floor := proved.get("information"):
        notes.append(
            f"No attack can leave the robust encoder less than {floor['nats']:.2f} nats about its "
            f"input ({floor['confidence']:.0%} confidence). Before the allowance for sampling, "
            f"which shrinks with more examples, that floor is {floor['on_sample']:.2f}. This "
            f"proof cannot show more than {floor['cap']:.2f}."
        )
    return notes


def retained_table(results: dict[str, Any]) -> Table:
    """Empty for results that lack the figure."""
    rows = [
        [encoder, *retained_cells(found)]
        for encoder, found in {
            **results["information"],
            "raw inputs": results.get("baseline", {}),
        }.items()
        if "retained" in found
    ]
    return rows and [["encoder", "retained ", "at most"], *rows]


def information_table(results: dict[str, Any]) -> Table:
    rows = [[name, *information_cells(found)] for name, found in results["information"].items()]
    return [["encoder", *INFORMATION_COLUMNS], *rows]


def summary(results: dict[str, Any]) -> str:
    parts = [headline(results)]
    if results["accuracy"]:
        notes = "".join(f"\n  {note}" for note in accuracy_notes(every_head(results)))
        parts.append(
            "Accuracy, per cent (robust: survives every attack tried)\n"
            f"{as_text(accuracy_table(results), 2)}{notes}"
        )
    parts += [
        textwrap.fill(note, 88, break_on_hyphens=False) for note in certificate_notes(results)
    ]
    if table := retained_table(results):
        parts.append(f"{RETAINED}, nats (compare encoders by this)\n{as_text(table, 1)}")
    note = cap_note([*results["information"].values()])
    parts.append(
        "Mutual information between input and code, nats\n"
        f"{as_text(information_table(results), 1)}\n  {note}"
    )
    return "\n\n".join([*parts, conclusions.as_text(conclusion(results), results)]).rstrip()
