"""The figures and the HTML report of an audit."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .._data.dataset import Dataset, Label
from . import attacked, page, threat
from . import audit_tables as tables
from .figures import BLUE, GREEN, ORANGE, image_grid, saliency_image, save_figure, shorten, viewable
from .report import EXPLANATIONS, sampling_note

_FEATURES_DRAWN, _COLUMNS_DRAWN = 64, 15
_MAPS = {"information": "information", "loss": "classifier's loss"}


def _curves(results: dict[str, Any]) -> Figure:
    names, radius = tables.classifiers(results), results["radius"]
    figure = Figure(figsize=(10 if names else 8, 3.6), layout="constrained")
    kept, mutual, *rest = panels = figure.subplots(1, 3 if names else 2)
    for axes, name, label, colour, style in (
        (kept, "retained", "retained", BLUE, "o-"),
        (mutual, "clean", "clean", GREEN, "-"),
        (mutual, "attacked", "attacked", BLUE, "o--"),
        (mutual, "attacked_frozen", "frozen critic", ORANGE, "o-"),
    ):
        nats, error, cap = (
            [found[name][key] for found in results["information"]]
            for key in ("nats", "stderr", "cap")
        )
        axes.errorbar(radius, nats, error, fmt=style, color=colour, label=label)
        if name in ("retained", "clean"):
            axes.plot(radius, cap, ":", color="grey", label="at most")
            axes.axhline(0, color="#dddddd", linewidth=1, zorder=0)
    kept.set(title="Information retained", ylabel="nats")
    mutual.set(title="Mutual information of input and code", ylabel="nats")
    for axes in rest:
        for name, colour in zip(names, (BLUE, ORANGE), strict=False):
            robust = [100 * found["robust"] for found in results[name]]
            axes.plot(radius, robust, "o-", color=colour, label=name)
        axes.plot(radius, 100 * np.array(results["ceiling"], float), ":", c="grey", label="ceiling")
        axes.set(title="Robust accuracy", ylabel="per cent", ylim=(-3, 103))
    for axes in panels:
        axes.legend(frameon=False, fontsize=9)
        axes.title.set_fontsize(11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(threat.describe(results["settings"]), fontsize=10)
    return figure


def _features(features: dict[str, Any]) -> Figure:
    index, clean, left = (
        features[n][:_FEATURES_DRAWN] for n in ("index", "clean", "attacked_frozen")
    )
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(index))
    axes.bar(places, clean, 0.8, color=ORANGE, label="clean")
    axes.bar(places, left, 0.5, color=BLUE, label="under attack (frozen critic)")
    axes.set_xticks(places, index, fontsize=8, rotation=90 * (len(index) > 30))
    axes.set(xlabel="feature, by information lost", ylabel="nats", xlim=(-1, max(len(index), 8)))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _saliency(maps: dict[str, np.ndarray], clean: np.ndarray, data: Dataset) -> Figure:
    if not data.is_table:
        images = [[saliency_image(each) for each in found[: len(clean)]] for found in maps.values()]
        shown = viewable(clean, *((0, 1) if data.pixels else data.extent()))
        rows = ["image", *(_MAPS[name] for name in maps)]
        return image_grid([shown, *images], rows, [""] * len(clean), "Input gradients")
    shares = {}
    for name, found in maps.items():
        sizes = np.abs(found).mean(axis=0)
        shares[name] = 100 * sizes / (sizes.sum() or 1)
    order = np.argsort(-np.sum([*shares.values()], axis=0), kind="stable")[:_COLUMNS_DRAWN]
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(order)), layout="constrained")
    axes, places, names = figure.subplots(), np.arange(len(order)), data.column_names()
    for k, (name, colour) in enumerate(zip(shares, (BLUE, ORANGE), strict=False)):
        side = 0.4 * k - 0.2 * (len(shares) - 1)
        axes.barh(places + side, shares[name][order], 0.38, color=colour, label=_MAPS[name])
    axes.set_yticks(places, [shorten(names[i], 30) for i in order], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("share of the gradient, per cent")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _accuracy_section(results: dict[str, Any]) -> str:
    if not tables.classifiers(results):
        return "<p>The data has no labels, so no accuracy was measured.</p>"
    own = "<b>Model</b> is the model's own logits." * ("model" in results)
    return f"""<h2>Accuracy, per cent</h2>
{page.table(tables.accuracy_table(results), 0)}
<p>The <b>probe</b> is an MLP trained on the frozen codes under attack, anew at each radius. {own}
<b>Clean</b> is accuracy with no attack. {EXPLANATIONS["robust"]} The <b>ceiling</b> is the robust
accuracy that no classifier can beat on these examples, because the attacker can make some of
different classes identical. {sampling_note(results)} If the model was trained on these examples,
every figure flatters it. {html.escape(" ".join(tables.accuracy_notes(results)))}</p>"""


def write_report(
    folder: Path,
    results: dict[str, Any],
    evidence: dict[str, Any],
    data: Dataset,
    labels: Sequence[Label],
) -> None:
    def drawn(figure: Figure, name: str, description: str) -> str:
        return page.image(save_figure(figure, folder / name), description)

    shown = attacked.Attacked(evidence["clean"], evidence["attacked"], evidence["classes"])
    saliency = _saliency(evidence["saliency"], shown.clean, data)
    reading = "Grey is 0, and robust models tend to have smoother maps."
    if data.is_table:
        reading = "A long bar is a column that gives the attacker much of its effect."
    radius = f"{results['settings']['main_radius']:.4g}"
    body = f"""<h1>How much survives the attack?</h1>
<p>{html.escape(tables.headline(results))}</p>
{drawn(_curves(results), "summary.png", "Curves of the tables below")}
<h2>Information under attack, nats</h2>
{page.table(tables.information_table(results), 0)}
<p>{html.escape(tables.cap_note(results))}</p>
<p>{EXPLANATIONS["retained"]}</p>
<p>{EXPLANATIONS["information"]}</p>
{_accuracy_section(results)}
<h2>{html.escape(tables.feature_title(results))}</h2>
{drawn(_features(results["features"]), "features.png", "Each feature's information")}
{page.table(tables.feature_table(results, 2 * tables.WEAKEST), 0)}
<p>A <b>feature</b> is one entry of the flattened code, counted from 0. <b>Clean</b> is what it
alone tells about the input, <b>frozen critic</b> is the same under an attack aimed at it, and
<b>lost</b> is the difference. These are nats, at most {results["features"]["cap"]:.2f}, and
have no error bar: features that are close may swap places with another --seed.</p>
<h2>Saliency</h2>
<p>Which changes to the input most lower the code's information{
        ", and raise the classifier's loss" * ("loss" in evidence["saliency"])
    }. {reading}</p>
{drawn(saliency, "saliency.png", "Input gradients")}
{attacked.section(folder, shown, data, labels, radius)}"""
    page.write_page(folder, body, results)
