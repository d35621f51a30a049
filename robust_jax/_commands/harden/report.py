"""A hardened model before and after: sentences, tables, the figure and the page."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._reports import conclusions as say
from ..._reports import wording
from ..._reports.figures import BLUE, ORANGE, accuracy_bars
from ..._reports.page import write_page
from ..._reports.tables import Table, as_text

Results = dict[str, Any]

_ENCODERS = {"original": "before", "robust": "after"}
_COLOURS = {"original": ORANGE, "robust": BLUE}
_HEADS = {"linear": "robust linear head", "probe": "the original's probe"}


def headline(results: Results) -> str:
    settings = results["settings"]
    split = "validation" if settings["validate"] else "test"
    return (
        f"{settings['from']}, hardened without labels on {settings['data']}. "
        f"{results['examples']['test']:,} {split} examples, "
        f"{wording.threat(settings, settings['radius'])}, seed {settings['seed']}."
    )


def _every_head(results: Results) -> list[Results]:
    return [found for heads in results["accuracy"].values() for found in heads.values()]


def conclusion(results: Results) -> list[str]:
    information, raw, trust = results["information"], results["baseline"], None
    kept = [information[name]["retained"] for name in ("robust", "original")]
    if results["accuracy"]:
        after, before = (results["accuracy"][name]["linear"] for name in ("robust", "original"))
        found = f"After hardening, a robust linear head gets {say.survives(after)}"
        baseline = (
            f"{say.against(after, before, 'the original')} (which gets "
            f"{say.per_cent(before['clean'])} without) and "
            f"{say.against(after, raw, 'the same head on the raw inputs')}"
        )
        if say.lead(after, before) * say.lead(*kept) < 0:
            trust = (
                "Retained information ranks the two the other way; trust the accuracy, which reads "
                "your labels and not clusters of the raw values."
            )
    else:
        after, before = kept
        found = f"After hardening, the code retains {say.keeps(information['robust'])} under attack"
        baseline = (
            f"{say.against(after, before, 'the original')} and "
            f"{say.against(after, raw['retained'], 'the raw inputs')}"
        )
    if any(each["masked"] for each in (*information.values(), *_every_head(results))):
        step = say.MASKED
    elif say.lead(after, before) == 1:
        step = "Next, try more --steps under --validate, or other radii with robust-jax audit."
    else:
        step = "To do better, try more --steps or another --learning-rate under --validate."
    return say.opening(found, baseline, say.sureness(results), trust, step)


def accuracy_table(results: Results) -> Table:
    def row(head: str, encoder: str, found: Results) -> list[str]:
        return [_HEADS[head], encoder, *wording.percentages(found), say.interval(found)]

    rows = [
        row(head, label, results["accuracy"][name][head])
        for head in _HEADS
        for name, label in _ENCODERS.items()
    ]
    header = ["head", "encoder", "clean", f"PGD-{results['settings']['pgd_steps']}", "robust"]
    return [
        [*header, "95% interval"],
        *rows[:2],
        row("linear", "raw inputs", results["baseline"]),
        *rows[2:],
    ]


def retained_table(results: Results) -> Table:
    found = {label: results["information"][name] for name, label in _ENCODERS.items()}
    found |= {} if results["accuracy"] else {"raw inputs": results["baseline"]}
    rows = [[label, *wording.retained_cells(each)] for label, each in found.items()]
    return [["encoder", "retained ", "at most"], *rows]


def drift_note(results: Results) -> str:
    return (
        f"The clean codes moved by a mean squared distance of {results['drift']:.2g} times the "
        "original's variance."
    )


def _figure(results: Results) -> Figure:
    labelled = bool(results["accuracy"])
    figure = Figure(figsize=(9 if labelled else 5, 3.4), layout="constrained")
    widths = [2, 2, 1.3] if labelled else [1]
    *heads, kept = panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    for side, (name, label) in zip((-0.2, 0.2), _ENCODERS.items(), strict=True):
        for axes, (head, title) in zip(heads, _HEADS.items(), strict=False):
            accuracy_bars(axes, results["accuracy"][name][head], side, _COLOURS[name])
            axes.set_title(title.capitalize())
        found = results["information"][name]["retained"]
        style: Any = {
            "color": _COLOURS[name],
            "yerr": found["stderr"],
            "label": f"{label} hardening",
        }
        kept.bar_label(kept.bar(side, found["nats"], 0.38, **style), fmt="{:z.2f}", padding=2)
    if labelled:
        raw = 100 * results["baseline"]["robust"]
        heads[0].hlines(raw, 0.55, 1.45, "black", ":", label="a head on the raw inputs")
    kept.set(title="Information retained", ylabel="nats", ylim=(0, found["cap"] or 1))
    kept.set_xticks([0], ["under attack"])
    for axes in panels:
        axes.title.set_fontsize(11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _curve(loss: np.ndarray) -> Figure:
    figure = Figure(figsize=(6, 2.6), layout="constrained")
    parts = np.array_split(np.arange(len(loss)), min(len(loss), 100))
    axes = figure.subplots()
    axes.plot(
        [part.mean() + 1 for part in parts], [loss[part].mean() for part in parts], color=BLUE
    )
    axes.set(xlabel="step", ylabel="loss", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def write_report(folder: Path, results: Results, loss: np.ndarray, shown: dict[str, Any]) -> None:
    write_page(
        folder,
        "_commands/harden/report.html",
        results,
        conclusion=conclusion(results),
        headline=headline(results),
        accuracy=results["accuracy"] and accuracy_table(results),
        notes=wording.accuracy_notes(_every_head(results)),
        retained=retained_table(results),
        drift=drift_note(results),
        summary=_figure(results),
        curve=_curve(loss),
        shown=shown,
    )


def summary(results: Results) -> str:
    parts = [textwrap.fill(headline(results), 88)]
    if results["accuracy"]:
        notes = "".join(f"\n  {note}" for note in wording.accuracy_notes(_every_head(results)))
        parts.append(
            "Accuracy, per cent (robust: survives every attack tried)\n"
            f"{as_text(accuracy_table(results), 2)}{notes}"
        )
    parts.append(
        "Information retained under attack, without labels, nats\n"
        f"{as_text(retained_table(results), 1)}\n  {drift_note(results)}"
    )
    return "\n\n".join([*parts, say.as_text(conclusion(results), results)])
