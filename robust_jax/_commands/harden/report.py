"""The report on a hardened model, before and after."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._measures import summary, survey
from ..._measures.base import Findings
from ..._measures.comparing import lead
from ..._reports import wording
from ..._reports.figures import BLUE, tidy
from ..._reports.page import Picture, Report, Section

_ABOUT = (
    "Given labels, the **robust linear head** is trained under attack on each frozen encoder. "
    "**The original's probe** is a linear head that was fitted to the original's clean codes and "
    "never changed, so it shows whether heads that you have keep working."
)
_LOSS = (
    "The loss is how far an attacked or noisy input's code is from the original's clean code. "
    "A constant code would have 1."
)


def training(loss: np.ndarray) -> Section:
    figure = Figure(figsize=(6, 2.6), layout="constrained")
    parts = np.array_split(np.arange(len(loss)), min(len(loss), 100))
    steps, means = [part.mean() + 1 for part in parts], [loss[part].mean() for part in parts]
    axes = figure.subplots()
    axes.plot(steps, means, color=BLUE)
    tidy(axes, xlabel="step", ylabel="loss", ylim=(0, None))
    picture = Picture(figure, "training.png", "The loss at each step")
    return Section("Training", explanation=_LOSS, picture=picture)


def report(results: dict[str, Any], *more: Section) -> Report:
    rows = {"before": survey.row(results, "original"), "after": survey.row(results, "robust")}
    heads = {"linear": "robust linear head", "probe": "the original's probe"}
    spoken = {"linear": "a robust linear head"}
    if "model" in rows["after"].get("accuracy", ()):
        heads, spoken = {"model": "its own logits"} | heads, {"model": "the model itself"}
    found = Findings(
        results,
        "encoder",
        rows,
        {"after": "the hardened encoder", "before": "the original"},
        "After hardening, ",
        heads | {"baseline": heads["linear"]},
        spoken=spoken,
        drawn={head: name.capitalize() for head, name in heads.items()},
    )
    advice = "To do better, try more --steps or another --learning-rate under --validate."
    before = found.rivals().get("the original")
    if before and lead(found.leading(found.main), before) == 1:
        advice = "Next, try more --steps under --validate, or other radii with robust-jax audit."
    noise = results["settings"].get("noise")
    if noise:
        advice = (
            "To prove more, try more --draws, or more --steps or another --noise under --validate."
        )
    how = f"hardened without labels{f' for noise of {noise:g},' if noise else ''}"
    source = results["settings"]["from"]
    headline = f"{source}, {how} on {wording.scored_on(results)}."
    title = "Before and after hardening"
    return summary.report(found, title, headline, _ABOUT, advice, more)
