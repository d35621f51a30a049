"""The figures of a hardness sweep."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._core.threat import Ball
from ..._data.dataset import Sample
from ..._reports.figures import BLUE, ORANGE, drawable, image_grid, shorten, tidy, viewable
from ..._reports.page import Picture, Section
from ..._reports.wording import NORM_LABELS
from ..._transport.monge import monge_adversary

_COLLISIONS_DRAWN = 8
_RADII_DRAWN = 8


def _drawn(results: dict[str, Any], label: object) -> str:
    """Its name, or its number among the classes of the settings."""
    classes = results["settings"]["classes"]
    return drawable(classes)[classes.index(label)]


def curves(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    accuracy, entropy, loss = figure.subplots(1, 3)
    radius, monge, settings = results["radius"], results["monge"], results["settings"]
    accuracy.plot(radius, 100 * np.array(results["ceiling"]), "o-", color=BLUE, label="ceiling")
    if not results["exact"]:
        attained = 100 * np.array(results["attained"])
        accuracy.plot(radius, attained, ".--", color=ORANGE, label="attained")
        accuracy.legend(frameon=False)
    accuracy.set(title="Accuracy ceiling, any classifier", ylabel="per cent", ylim=(0, 105))
    entropy.plot(radius, results["cross_entropy"], "o-", color=BLUE)
    top = math.log(len(settings["classes"]))
    entropy.set(title="Cross-entropy floor, any classifier", ylabel="nats")
    entropy.set_ylim(-0.03 * top, 1.05 * top)
    loss.plot(radius, monge["floor"], "o-", color=BLUE, label="loss floor")
    loss.plot(radius, monge["tangent"], ".--", color=ORANGE, label="paper's floor")
    loss.axhline(monge["blunt"], color="grey", linestyle=":", label="answering 1/2")
    pair = " and ".join(shorten(_drawn(results, label), 7) for label in monge["classes"])
    loss.set_title(f"{settings['lipschitz']:g}-Lipschitz scores, classes {pair}", parse_math=False)
    loss.set(ylabel=f"{settings['loss']} loss", ylim=np.array([-0.03, 1.05]) * monge["blunt"])
    loss.legend(frameon=False)
    for axes in (accuracy, entropy, loss):
        tidy(axes, xlabel=f"{NORM_LABELS[settings['norm']]} radius")
    return figure


def _spread(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def _drawable(images: Any, results: dict[str, Any], sample: Sample) -> np.ndarray:
    pixels = results["settings"]["scale"] is None
    return viewable(np.asarray(images), *((0, 1) if pixels else (sample.x.min(), sample.x.max())))


def collisions(results: dict[str, Any], steps: list[dict[str, Any]], sample: Sample) -> Section:
    """Shows the smallest radius that fills the figure, or else the one with most collisions."""
    counts = [min(len(step["collisions"]), _COLLISIONS_DRAWN) for step in steps]
    if not max(counts):
        return Section(explanation="No two examples collide at these radii.")
    index = int(np.argmax(counts))
    pairs = sample.find(steps[index]["collisions"])
    first, second = pairs[_spread(len(pairs), _COLLISIONS_DRAWN)].T
    x, y, title = sample.x, sample.y, f"Pairs that collide at radius {results['radius'][index]:.4g}"
    if x.ndim == 2:
        cells = [sample.rows[first] + 1, y[first], sample.rows[second] + 1, y[second]]
        rows = [["row", "its label", "other row", "its label"], *np.array(cells, str).T.tolist()]
        text = f"{title}, with examples counted from 1. The attacker can move both rows to their "
        text += "midpoint, so every classifier is wrong on one of them."
        return Section(table=rows, text_columns=4, explanation=text, printed=False)
    figure = image_grid(
        list(_drawable([x[first], (x[first] + x[second]) / 2, x[second]], results, sample)),
        ["one image", "both, attacked", "the other"],
        [
            f"{shorten(_drawn(results, y[i]))}\nand {shorten(_drawn(results, y[j]), 8)}"
            for i, j in zip(first, second, strict=True)
        ],
        f"{title}, by class",
    )
    return Section(
        picture=Picture(figure, "collisions.png", "Colliding images and their midpoints"),
        explanation="The attacker can turn the top and the bottom image into the middle one, so "
        "every classifier is wrong on one of them.",
    )


def moves(results: dict[str, Any], steps: list[dict[str, Any]], sample: Sample) -> Figure:
    """Follows the first two images of each class along their heaviest match."""
    settings, shown = results["settings"], _spread(len(steps), _RADII_DRAWN)
    clean_column = results["radius"][0] > 0
    images, labels = [], []
    for side, label in enumerate(results["monge"]["classes"]):
        for point in np.flatnonzero(sample.y == label)[:2]:
            row = [sample.x[point]] if clean_column else []
            for index in shown:
                pairs, weights = (steps[index][key] for key in ("monge_pairs", "monge_weights"))
                own = pairs[:, side] == sample.rows[point]
                i, j = sample.find(pairs[np.argmax(weights * own)])
                ball = Ball(settings["norm"], results["radius"][index], bounds=None)
                moved = monge_adversary(sample.x[[i]], sample.x[[j]], ball)
                row.append((moved.positives, moved.negatives)[side][0])
            images.append(_drawable(row, results, sample))
            labels.append(f"class {shorten(_drawn(results, label))}")
    columns = ["0"] * clean_column + [f"{results['radius'][index]:.4g}" for index in shown]
    title = "Images as the Monge adversary moves them, by radius"
    return image_grid(images, labels, columns, title)
