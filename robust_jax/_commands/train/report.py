"""The summary figure and the self-contained HTML report of a training run."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._reports.band import draw_band, draw_ceiling
from ..._reports.figures import BLUE, ORANGE, accuracy_bars
from ..._reports.page import write_page
from ..._reports.wording import ESTIMATES, threat
from . import tables
from .conclusion import conclusion

_COLOURS = {"robust": BLUE, "infomax": ORANGE}


def _figure(results: dict[str, Any]) -> Figure:
    information = results["information"]
    panels: list[tuple[str, dict[str, str]]] = []
    if "retained" in information["robust"]:
        panels.append(("Retained under attack", {"retained": "without labels"}))
    panels.append(("Mutual information of input and code", ESTIMATES))
    widths = [2.0] * bool(results["accuracy"]) + [0.4 + 0.9 * len(each) for _, each in panels]
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    grid = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    for side, (name, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        if results["accuracy"]:
            accuracy_bars(grid[0], results["accuracy"][name]["mlp"], side, colour)
            grid[0].set_title("Robust MLP head")
        for axes, (title, shown) in zip(grid[-len(panels) :], panels, strict=True):
            found, places = [information[name][key] for key in shown], np.arange(len(shown))
            nats, errors = ([each[key] for each in found] for key in ("nats", "stderr"))
            bars = axes.bar(places + side, nats, 0.38, color=colour, yerr=errors, label=name)
            axes.bar_label(bars, fmt="{:z.2f}", bbox={"color": "white", "pad": 0}, padding=2)
            cap = axes.axhline(found[0]["cap"], color="grey", linestyle="--", linewidth=1)
            axes.set_xticks(places, list(shown.values()))
            axes.set(
                title=title,
                ylabel="nats",
                ylim=(
                    min(0, *nats) - 0.1 * (min(nats) < 0) * found[0]["cap"],
                    1.13 * found[0]["cap"] or 1,
                ),
            )
    for axes in grid:
        axes.title.set_fontsize(11)
        axes.spines[["top", "right"]].set_visible(False)
    handles = [*grid[-1].get_legend_handles_labels()[0], cap]
    names = [*(f"{name} encoder" for name in _COLOURS), "the most that can be reported"]
    if results["accuracy"] and "baseline" in results:
        handles.append(
            grid[0].hlines(100 * results["baseline"]["robust"], 0.55, 1.45, "black", ":")
        )
        names.append("a head on the raw inputs")
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _band(band: dict[str, Any], settings: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    draw_band(axes, band["radius"], band["accuracy"], "MLP head", BLUE)
    draw_ceiling(axes, band["radius"], band["ceiling"])
    axes.set_xlabel(threat(settings))
    axes.set_title(f"Robust accuracy on {band['examples']:,} examples", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def write_report(
    folder: Path, results: dict[str, Any], shown: dict[str, Any] | None = None
) -> None:
    """`shown` has some attacked inputs."""
    values = {"tables": tables, "summary": _figure(results), "shown": shown}
    values["conclusion"] = conclusion(results)
    band = results.get("certified", {}).get("band")
    values["band"] = band and _band(band, results["settings"])
    write_page(folder, "_commands/train/report.html", results, **values)
