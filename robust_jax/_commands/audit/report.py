"""The figures and the HTML report of an audit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._data.dataset import Dataset, Label
from ..._reports import wording
from ..._reports.band import draw_band, draw_ceiling
from ..._reports.figures import (
    BLUE,
    GREEN,
    ORANGE,
    drawable,
    image_grid,
    saliency_image,
    shorten,
    viewable,
)
from ..._reports.page import write_page
from .. import attacked
from . import tables
from .conclusion import conclusion

_FEATURES_DRAWN, _COLUMNS_DRAWN = 64, 15
_MAPS = {"information": "information", "loss": "classifier's loss"}


def _curves(results: dict[str, Any]) -> Figure:
    names, radius = tables.classifiers(results), results["radius"]
    figure = Figure(figsize=(11.5 if names else 8, 3.6), layout="constrained")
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
            draw_band(axes, radius, results[name], name, colour)
        if raw := results.get("baseline"):
            main = results["settings"]["main_radius"]
            axes.plot(main, 100 * raw["robust"], "kx", label="raw inputs")
        draw_ceiling(axes, radius, results["ceiling"])
        axes.set_title("Robust accuracy")
        figure.legend(
            *axes.get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=9
        )
    for axes in (kept, mutual):
        axes.legend(frameon=False, fontsize=9)
    for axes in panels:
        axes.title.set_fontsize(11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(wording.threat(results["settings"]), fontsize=10)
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
    axes, places, names = figure.subplots(), np.arange(len(order)), drawable(data.column_names())
    for k, (name, colour) in enumerate(zip(shares, (BLUE, ORANGE), strict=False)):
        side = 0.4 * k - 0.2 * (len(shares) - 1)
        axes.barh(places + side, shares[name][order], 0.38, color=colour, label=_MAPS[name])
    axes.set_yticks(places, [shorten(names[i], 30) for i in order], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("share of the gradient, per cent")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def write_report(
    folder: Path,
    results: dict[str, Any],
    evidence: dict[str, Any],
    data: Dataset,
    labels: Sequence[Label],
) -> None:
    found = attacked.Attacked(evidence["clean"], evidence["attacked"], evidence["classes"])
    write_page(
        folder,
        "_commands/audit/report.html",
        results,
        tables=tables,
        curves=_curves(results),
        conclusion=conclusion(results),
        features=results["features"] and _features(results["features"]),
        saliency=_saliency(evidence["saliency"], found.clean, data),
        of_loss="loss" in evidence["saliency"],
        shown=attacked.view(found, data, labels),
    )
