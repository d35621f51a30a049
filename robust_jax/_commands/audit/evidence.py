"""What an audit's report draws of single examples: input gradients, and attacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._backend.batches import remember
from ..._core.stochastic import settled
from ..._data.dataset import Dataset, Label
from ..._estimators.saliency import saliency
from ..._measures.case import Case
from ..._measures.pace import Part
from ..._reports.figures import (
    BLUE,
    ORANGE,
    drawable,
    image_grid,
    saliency_image,
    shorten,
    tidy,
    viewable,
)
from ..._reports.page import Picture, Section
from ..common import attacked

_EXAMPLES, _TRAIN, _COLUMNS_DRAWN = 128, 2000, 15
_MAPS = {"information": "information", "loss": "classifier's loss"}

COST = Part("saliency and examples", 2 * _EXAMPLES + 40 * attacked.SHOWN)


def find(case: Case) -> dict[str, Any]:
    key, steps, x = case.key("examples"), case.settings["critic_steps"], case.tests[:_EXAMPLES]
    # A probe is trained for this only if its accuracy was asked for.
    usable = (name for name, own in case.heads.items() if own or case.wants("accuracy"))
    head = next(map(case.head, usable), None)
    logits, y = (head.logits, case.labels_for(head)[: len(x)]) if head else (None, None)
    found = attacked.find(key, case.encode, logits, x, y, case.ball)
    if not case.data.is_table:  # The maps are of the images that are shown.
        x, y = np.concatenate([found.clean, x])[: len(x)], found.classes[0] if head else None
    encode = remember(settled(case.encode, x))  # So that one draw is not checked as a model.
    maps = {"information": saliency(key, encode, x, train=case.train[:_TRAIN], steps=steps)}
    if logits and y is not None:
        maps["loss"] = saliency(key, remember(settled(logits, x)), x[: len(y)], y)
    # A column's gradient is per unit, and the attacker's reach in it may differ.
    radius = np.asarray(case.ball.radius, np.float32)
    maps = {name: np.nan_to_num(each * (radius / radius.max())) for name, each in maps.items()}
    return {**vars(found), "saliency": maps}


def sections(arrays: dict[str, Any], case: Case, labels: Sequence[Label]) -> list[Section]:
    found = attacked.Attacked(arrays["clean"], arrays["attacked"], arrays["classes"])
    maps, data = arrays["saliency"], case.data
    text = "Which changes to the input most lower the code's information"
    text += ", and raise the classifier's loss. " if "loss" in maps else ". "
    if data.is_table:
        text += "A long bar is a column that gives the attacker much of its effect."
    else:
        text += "Grey is 0, and robust models tend to have smoother maps."
    picture = Picture(_figure(maps, found.clean, data), "saliency.png", "Input gradients")
    return [
        attacked.section(found, data, labels, case.settings),
        Section("Saliency", explanation=text, picture=picture),
    ]


def _figure(maps: dict[str, np.ndarray], clean: np.ndarray, data: Dataset) -> Figure:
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
    tidy(axes, xlabel="share of the gradient, per cent")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
