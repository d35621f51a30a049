"""The summary figure and the self-contained HTML report."""

import html
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from . import page, tables
from .figures import BLUE, ORANGE, save_figure

_COLOURS = {"robust": BLUE, "infomax": ORANGE}


def _figure(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for side, (name, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        accuracy = [100 * results["accuracy"][name]["mlp"][key] for key in ("clean", "robust")]
        bars = left.bar(np.arange(2) + side, accuracy, 0.38, color=colour, label=f"{name} encoder")
        left.bar_label(bars, fmt="%.1f")
        estimates = [results["information"][name][key] for key in tables.ESTIMATES]
        nats, errors = ([each[key] for each in estimates] for key in ("nats", "stderr"))
        bars = right.bar(np.arange(3) + side, nats, 0.38, color=colour, yerr=errors)
        right.bar_label(bars, fmt="{:z.2f}", bbox={"color": "white", "pad": 0}, padding=2)
    left.set(title="Accuracy, adversarial MLP head", ylabel="per cent", ylim=(0, 108))
    left.set_xticks(range(2), ["clean", "robust"])
    right.set(title="Information between image and code", ylabel="nats")
    right.set_xticks(range(3), list(tables.ESTIMATES.values()))
    cap = estimates[0]["cap"]
    right.axhline(cap, color="grey", linestyle="--", linewidth=1, label="estimator's cap")
    right.set_ylim(top=1.1 * cap)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def write_report(folder: Path, results: dict[str, Any]) -> None:
    picture = save_figure(_figure(results), folder / "summary.png")
    margin = 98 / math.sqrt(results["examples"]["test"])
    retained = ""
    if table := tables.retained_table(results):
        retained = f"""<h2>{tables.RETAINED}, nats</h2>
{page.table(table, 1)}
<p>The images are grouped into clusters by their pixels. <b>Retained</b> is what the code of an
attacked image still tells about its cluster. Compare encoders by it: of the figures that need no
labels, it follows robust accuracy most closely.</p>
"""
    body = f"""<h1>What survives the attack</h1>
<p>{html.escape(tables.headline(results))}
The infomax encoder is the same network, trained to tell images apart with no attacker. The two may
differ in objective as well as in attacker, and InfoMax can do worse than no encoder at all.</p>
{page.image(picture, "Bar charts of the tables below")}
<h2>Accuracy, per cent</h2>
{page.table(tables.accuracy_table(results), 2)}
<p>Each head is trained with labels on the frozen encoder, under attack (adversarial) or not
(standard). <b>PGD</b> is the cross-entropy attack of Zhu et al. (2020), for comparison
with that paper. <b>Robust</b> counts the images that survive every attack tried, of which that is
the first; a stronger attack could lower it.
Sampling moves each figure by up to {margin:.1f} points (95% confidence).
{html.escape(" ".join(tables.accuracy_notes(results)))}</p>
{retained}<h2>Mutual information between image and code, nats</h2>
{page.table(tables.information_table(results), 1)}
<p>{html.escape(tables.cap_note(results))}</p>
<p>These use no labels, and ± is one standard error. <b>Clean</b> is how well a critic matches
images to their codes. <b>Frozen critic</b> is the same while an attacker works against that critic,
as in Zhu et al. <b>Attacked</b> is after a new critic has learned the attacked images, and
<b>drop</b> is clean less attacked. All are estimates, and none is a guarantee of robustness.</p>"""
    page.write_page(folder, body, results)
