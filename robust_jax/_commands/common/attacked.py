"""A few inputs, clean and attacked, for a report to show."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from ..._attacks.margins import margins
from ..._attacks.pgd import pgd
from ..._backend.batches import in_batches
from ..._core.callables import Encode, Traced, as_traced
from ..._core.stochastic import settled
from ..._core.threat import Ball, rows
from ..._data.dataset import Dataset, Label
from ..._measures.case import stage_key
from ..._models.load import Model
from ..._reports.figures import drawable, image_grid, shorten, viewable
from ..._reports.page import Picture, Section
from ..._reports.tables import Table

SHOWN = 8
_ROWS, _COLUMNS, _STEPS = 4, 8, 40


@dataclasses.dataclass(frozen=True)
class Attacked:
    """`classes` has the true ones, and those predicted before and after, if there are logits."""

    clean: np.ndarray
    attacked: np.ndarray
    classes: np.ndarray


@jax.jit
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
    """Attacks the first examples, so that none is picked for its looks."""
    model, x, y = as_traced(logits or encode), x[:SHOWN], None if y is None else y[:SHOWN]
    moved = np.asarray(_attack(key, model, x, y, ball))
    if y is None:
        return Attacked(x, moved, np.zeros((0, len(x)), int))
    predicted = (in_batches(settled(model, x), each).argmax(axis=1) for each in (x, moved))
    return Attacked(x, moved, np.stack([y, *predicted]))


def section(found: Attacked, data: Dataset, labels: Sequence[Label], radius: float) -> Section:
    """`labels` has one for each logit."""
    aim = "make the classifier err" if len(found.classes) else "move each code as far as it can"
    text = f"The first test examples, before and after {_STEPS} steps of PGD that try to {aim}."
    title = f"What the attack looks like at radius {radius:.4g}"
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
    found = find(
        stage_key(settings["seed"], "examples"), model.encode, logits, data.x_test, y, ball
    )
    return section(found, data, data.labels, settings["radius"])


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
            colour = "black" if name == names[0][i] else "#c1121f"
            axes = figure.axes[k * len(change) + i]
            axes.set_xlabel(shorten(name), color=colour, fontsize=9, labelpad=2, parse_math=False)
    return figure
