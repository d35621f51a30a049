"""The summary figure and the self-contained HTML report of a training run."""

import html
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from . import page, tables
from .figures import BLUE, ORANGE, save_figure

_COLOURS = {"robust": BLUE, "infomax": ORANGE}

EXPLANATIONS = {
    "robust": """<b>Robust</b> counts the examples that survive every attack tried; a stronger
attack could lower it.""",
    "retained": """The inputs are grouped into clusters by their values, with no labels.
<b>Retained</b> is what the code of an attacked input still tells about its cluster, and <b>at
most</b> is all there is to tell. A nat is 1.44 bits, and ± is one standard error. Compare encoders
by it: of the figures that need no labels, it follows robust accuracy most closely.""",
    "information": """<b>Clean</b> is the mutual information that a critic finds between inputs and
their codes. <b>Frozen critic</b> is the same while an attacker works against that critic, as in Zhu
et al. (2020). <b>Attacked</b> is after a new critic has learned the attacked inputs, and
<b>drop</b> is clean less attacked. All are estimates, and none is a guarantee of robustness.""",
}


def sampling_note(results: dict[str, Any]) -> str:
    margin = 98 / math.sqrt(results["examples"]["test"])
    return f"Sampling moves each accuracy by up to {margin:.1f} points (95% confidence)."


def _figure(results: dict[str, Any]) -> Figure:
    information = results["information"]
    panels: list[tuple[str, dict[str, str]]] = []
    if "retained" in information["robust"]:
        panels.append(("Retained under attack", {"retained": "without labels"}))
    panels.append(("Mutual information of input and code", tables.ESTIMATES))
    widths = [2.0] * bool(results["accuracy"]) + [0.4 + 0.9 * len(each) for _, each in panels]
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    grid = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    for side, (name, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        if results["accuracy"]:
            heights = [100 * results["accuracy"][name]["mlp"][key] for key in ("clean", "robust")]
            bars = grid[0].bar(np.arange(2) + side, heights, 0.38, color=colour)
            grid[0].bar_label(bars, fmt="%.1f")
            grid[0].set(title="Accuracy, adversarial MLP head", ylabel="per cent", ylim=(0, 108))
            grid[0].set_xticks(range(2), ["clean", "robust"])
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
    figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False)
    return figure


def write_report(folder: Path, results: dict[str, Any], examples: str = "") -> None:
    """`examples` is the section that shows attacked inputs."""
    picture = save_figure(_figure(results), folder / "summary.png")
    accuracy, retained = "<p>The data has no labels, so no heads were trained.</p>", ""
    if results["accuracy"]:
        accuracy = f"""<h2>Accuracy, per cent</h2>
{page.table(tables.accuracy_table(results), 2)}
<p>Each head is trained with labels on the frozen encoder, under attack (adversarial) or not
(standard). <b>Clean</b> is its accuracy with no attack. <b>PGD</b> is the cross-entropy attack of
Zhu et al. (2020), for comparison with that paper. {EXPLANATIONS["robust"]} {sampling_note(results)}
{html.escape(" ".join(tables.accuracy_notes(tables.every_head(results))))}</p>"""
    if table := tables.retained_table(results):
        retained = f"""<h2>{tables.RETAINED}, nats</h2>
{page.table(table, 1)}
<p>{EXPLANATIONS["retained"]}</p>"""
    body = f"""<h1>What survives the attack</h1>
<p>{html.escape(tables.headline(results))}
The infomax encoder is the same network, trained to tell inputs apart with no attacker. The two may
differ in objective as well as in attacker, and InfoMax can do worse than no encoder at all.</p>
{page.image(picture, "Bar charts of the tables below")}
{accuracy}
{retained}
<h2>Mutual information between input and code, nats</h2>
{page.table(tables.information_table(results), 1)}
<p>{html.escape(tables.cap_note([*results["information"].values()]))}</p>
<p>{EXPLANATIONS["information"]}</p>
{examples}"""
    page.write_page(folder, body, results)
