"""A few inputs, clean and attacked, for a report to show."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from ..._attacks.margins import margins
from ..._attacks.pgd import pgd
from ..._backend.batches import full_batches, in_batches
from ..._backend.devices import across_devices
from ..._core.callables import Encode, Traced, as_traced
from ..._core.stochastic import settled
from ..._core.threat import Ball, rows
from ..._data.dataset import Dataset, Label
from ..._measures.case import stage_key
from ..._models.load import Model
from ..._reports import wording
from ..._reports.figures import RED, drawable, image_grid, shorten, viewable
from ..._reports.page import Picture, Section
from ..._reports.tables import Table

SHOWN = 8
_ROWS, _COLUMNS, _STEPS, _TRIED = 4, 8, 40, 64


@dataclasses.dataclass(frozen=True)
class Attacked:
    """`classes` has the true ones, and those predicted before and after, if there are logits."""

    clean: np.ndarray
    attacked: np.ndarray
    classes: np.ndarray


@across_devices()
def _attack(key: Array, model: Traced, x: Array, y: Array | None, ball: Ball) -> Array:
    def harm(point: Array) -> Array:
        if y is None:
            return jnp.sum(rows(model(point) - model(x)) ** 2, axis=1)
        return margins(model(point), y)

    return pgd(key, harm, x, ball, steps=_STEPS)


def find(
    key: Array,
    encode: Encode,
    logits: Encode | None,
    x: np.ndarray,
    y: np.ndarray | None,
    ball: Ball,
) -> Attacked:
    """The first examples that an attack turns wrong, so that none is picked for its looks.

    Without labels, or if there is none among the first few, it is simply the first examples.
    """
    model = as_traced(logits or encode)
    if y is None:
        moved = np.asarray(_attack(key, model, x[:SHOWN], None, ball))
        return Attacked(x[:SHOWN], moved, np.zeros((0, len(moved)), int))
    judge, tried, turned = settled(model, x[:SHOWN]), [], 0
    for index in full_batches(count := min(len(x), _TRIED), min(count, SHOWN)):
        moved = np.asarray(_attack(key, model, x[index], y[index], ball))
        predicted = (in_batches(judge, each).argmax(axis=1) for each in (x[index], moved))
        tried.append((x[index], moved, np.stack([y[index], *predicted], axis=1)))
        if (turned := turned + _turned(tried[-1][2].T).sum()) >= SHOWN:
            break
    clean, moved, classes = (np.concatenate(each)[:count] for each in zip(*tried, strict=True))
    kept = np.flatnonzero(_turned(classes.T) | (not turned))[:SHOWN]
    return Attacked(clean[kept], moved[kept], classes[kept].T)


def _turned(classes: np.ndarray) -> np.ndarray:
    return (classes[1] == classes[0]) & (classes[2] != classes[0])


def section(
    found: Attacked, data: Dataset, labels: Sequence[Label], settings: dict[str, Any]
) -> Section:
    """`labels` has one for each logit."""
    aim = "make the classifier err" if len(found.classes) else "move each code as far as it can"
    text = f"The first test examples, before and after {_STEPS} steps of PGD that try to {aim}."
    if len(found.classes) and _turned(found.classes).all():
        text = f"The first test examples that {_STEPS} steps of PGD turn from right to wrong."
    title = f"What the attack looks like at {wording.radius(settings, settings['radius'])}"
    shown = [*map(str, labels)] if data.is_table else drawable(labels)
    names = [[shown[index] for index in each] for each in found.classes]
    if data.is_table:
        notes = [f"The first {_COLUMNS} columns are shown."] if data.shape[0] > _COLUMNS else []
        table = _table(found, data, names)
        return Section(title, table, 3 if names else 1, notes, text, printed=False)
    numbered = [i for i in np.unique(found.classes) if shown[i] != str(labels[i])]
    notes = [f"Class {shown[i]} is {labels[i]}." for i in numbered]
    text += " In the last row, grey is no change, and the rest is magnified to full contrast."
    picture = Picture(_picture(found, data, names), "attacked.png", "Images before and after")
    return Section(title, None, 0, notes, text, picture, printed=False)


def of_a_run(model: Model, data: Dataset, ball: Ball, settings: dict[str, Any]) -> Section:
    """The section for what a run has just trained, on its own test examples."""
    logits, y = (model.logits, data.y_test) if data.labels else (None, None)
    key = stage_key(settings["seed"], "examples")
    return section(
        find(key, model.encode, logits, data.x_test, y, ball), data, data.labels, settings
    )


def _table(found: Attacked, data: Dataset, names: list[list[str]]) -> Table:
    header = ["example", *(["label", "predicted"] if names else [])]
    table = [[*header, *data.column_names()[:_COLUMNS]]]
    for i in range(min(_ROWS, len(found.clean))):
        for k, (state, x) in enumerate((("clean", found.clean), ("attacked", found.attacked)), 1):
            classes = [names[0][i], names[k][i]] if names else []
            table.append([f"{i + 1}, {state}", *classes, *(f"{v:.6g}" for v in x[i, :_COLUMNS])])
    return table


def _picture(found: Attacked, data: Dataset, names: list[list[str]]) -> Figure:
    change, extent = found.attacked - found.clean, (0, 1) if data.pixels else data.extent()
    most = float(np.abs(change).max()) or 1
    images = [viewable(found.clean, *extent), viewable(found.attacked, *extent)]
    titles = [shorten(name) for name in names[0]] if names else [""] * len(change)
    figure = image_grid(
        [*images, viewable(change, -most, most)],
        ["clean", "attacked", "change"],
        titles,
        "Label above, prediction below" if names else "Clean and attacked images",
        stretch=1.3 if names else 1,
    )
    for k, predicted in enumerate(names[1:]):
        for i, name in enumerate(predicted):
            colour = "black" if name == names[0][i] else RED
            axes = figure.axes[k * len(change) + i]
            axes.set_xlabel(shorten(name), color=colour, fontsize=9, labelpad=2, parse_math=False)
    return figure
