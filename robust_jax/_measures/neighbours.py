"""A few queries that lost their match, with their nearest items before and after."""

from pathlib import Path
from typing import Any

import numpy as np

from .._attacks.gallery import Gallery
from .._data.dataset import Dataset
from .._reports import wording
from .._reports.figures import RED, drawable, image_grid, shorten, viewable
from .._reports.page import Picture, Section
from .._store.files import read_arrays, write_arrays
from .base import Found
from .case import Case, codes_of

_FILE = "neighbours.npz"
_QUERIES, _NEAREST = 4, 2


def keep(case: Case, gallery: Gallery, radius: np.ndarray, x_adv: np.ndarray) -> None:
    """Takes the first that broke, so that none is picked for its looks."""
    rows = np.flatnonzero((radius > 0) & np.isfinite(radius))[:_QUERIES]
    if not len(rows) or not case.folder:
        return
    arrays = {"rows": rows, "radius": radius[rows], "attacked": x_adv[rows]}
    for name, x in (("before", case.tests[rows]), ("after", x_adv[rows])):
        arrays[name] = gallery.first(codes_of(case.encode, x), _NEAREST)
    write_arrays(case.folder / _FILE, arrays)


def kept(folder: Path, data: Dataset) -> Found:
    """What `sections` needs beside the results."""
    if not (folder / _FILE).is_file():
        return {}
    return {"neighbours": (read_arrays(folder / _FILE, "Delete it: only a picture is lost."), data)}


def sections(results: Found) -> list[Section]:
    if "neighbours" not in results:
        return []
    (arrays, data), title = results["neighbours"], "What an attacked query finds"
    sizes = [wording.radius(results["settings"], each, 2) for each in arrays["radius"]]
    text = "The first queries that lost their match, each under its smallest attack."
    if data.is_table:
        text += " Rows count from 1, among those that were read."
        return [Section(title, _table(arrays, data, sizes), 4, explanation=text, printed=False)]
    text += " A label in red is not the query's." * bool(data.labels)
    picture = Picture(_figure(arrays, data, sizes), "neighbours.png", "Nearest items")
    return [Section(title, explanation=text, picture=picture)]


def _table(arrays: Found, data: Dataset, sizes: list[str]) -> list[list[str]]:
    def named(part: int, index: int) -> str:
        row = f"row {(data.rows[part][index] if data.rows else index) + 1}"
        y = (data.y_train, data.y_test)[part][index]
        return f"{row} ({shorten(data.labels[y], 20)})" if data.labels else row

    table = [["query", "attacked at", "nearest before", "nearest after"]]
    for k, row in enumerate(arrays["rows"]):
        nearest = (named(0, arrays[state][k, 0]) for state in ("before", "after"))
        table.append([named(1, row), sizes[k], *nearest])
    return table


def _figure(arrays: Found, data: Dataset, sizes: list[str]) -> Any:
    extent, names = (0, 1) if data.pixels else data.extent(), drawable(data.labels)
    images, classes = [], []
    for k, row in enumerate(arrays["rows"]):
        before, after, own = arrays["before"][k], arrays["after"][k], data.y_test[row]
        each = data.x_test[row], *data.x_train[before], arrays["attacked"][k], *data.x_train[after]
        images.append(viewable(np.stack(each), *extent))
        classes.append([own, *data.y_train[before], own, *data.y_train[after]])
    columns = ["query", "nearest", "second", "attacked", "nearest", "second"]
    figure = image_grid(images, [""] * len(images), columns, "Before and after", stretch=1.3)
    for (i, j), label in np.ndenumerate(np.array(classes)):
        text = shorten(names[label]) if names else ""
        text = sizes[i].removeprefix("radius ") if j == _NEAREST + 1 else text
        colour = "black" if label == classes[i][0] else RED
        axes = figure.axes[i * len(columns) + j]
        axes.set_xlabel(text, color=colour, fontsize=9, labelpad=2, parse_math=False)
    return figure
