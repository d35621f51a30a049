"""Which single features of a code lose the most information."""

import math

import numpy as np
from jax import Array
from jax.tree_util import Partial
from matplotlib.figure import Figure

from .._backend.batches import in_batches
from .._core.callables import Encode
from .._core.messages import Progress, Stages
from .._core.threat import rows
from .._estimators.features import feature_vulnerability
from .._reports import wording
from .._reports.figures import BLUE, ORANGE, tidy
from .._reports.page import Picture, Section
from .base import Findings, Found, Measure
from .case import Case
from .effort import ATTACK_STEPS, share

_VALUES_AT_ONCE = 2**17  # Features times the values in an example. It bounds the critics' memory.
_LISTED, _DRAWN = 5, 64
_NATS = "clean", "attacked_frozen", "drop"
_EXPLANATION = (
    "A **feature** is one entry of the flattened code, counted from 0. **Clean** is what it alone "
    "tells about the input, **frozen critic** is the same under an attack aimed at it, and "
    "**lost** is the difference. These are at most {cap:.2f}, and have no error bar: features that "
    "are close may swap places with another --seed."
)


class Features(Measure):
    name = "features"
    after = ("glance",)
    title = "weakest features"
    in_nats = True
    once = True

    def applies(self, case: Case) -> bool:
        return bool(case.settings.get("features")) and not case.draws

    def cost(self, case: Case) -> float:
        steps = share(case.effort.contested, case.settings["critic_steps"] // 2)
        examples = min(len(case.data.x_train), case.effort.feature_examples)
        validated = math.ceil(steps / 50) * max(examples // 10, 64)
        each = 3 * steps * 64 + ATTACK_STEPS * (3 * examples // 5 + validated)
        return case.settings["features"] * each

    def run(self, case: Case, progress: Progress) -> Found:
        x, steps = case.train[: case.effort.feature_examples], case.settings["critic_steps"]
        codes = rows(in_batches(case.encode, x[:256]))  # type: ignore[arg-type]
        spread = codes.std(axis=0, dtype=np.float64)
        index = np.sort(np.argsort(-spread, kind="stable")[: case.settings["features"]])
        size = case.settings["batch_size"] or 256
        at_once = _VALUES_AT_ONCE * min(size, 256) // 256
        # Each feature has its own pass through the model, so a costly one takes them in turn.
        count = len(index) if case.costly else math.ceil(len(index) * x[0].size / at_once)
        groups = np.array_split(index, min(count, len(index)))
        report = Stages(progress, [*map(len, groups)])
        found = [
            feature_vulnerability(
                case.key("features"),
                Partial(_some_features, case.encode, group),
                x,
                case.ball,
                steps=max(steps // 2, 1),
                attacked_steps=share(case.effort.contested, steps // 2),
                batch_size=min(size, 64),
                progress=report[k],
            )
            for k, group in enumerate(groups)
        ]
        nats = {name: np.concatenate([getattr(each, name) for each in found]) for name in _NATS}
        order = np.argsort(-nats["drop"], kind="stable")
        ranked = {name: values[order] for name, values in {"index": index, **nats}.items()}
        return ranked | {"cap": found[0].cap, "total": codes.shape[1]}

    def section(self, findings: Findings) -> Section | None:
        if not (found := findings.results.get("features")):
            return None
        table = [["feature", "clean", "frozen critic", "lost"]]
        for k, index in enumerate(found["index"][:_LISTED]):
            table.append([str(index), *(f"{found[name][k]:z.2f}" for name in _NATS)])
        count, total = len(found["index"]), found["total"]
        among = f"all {total:,}" if count == total else f"the {count} of {total:,} that vary most"
        settings = findings.results["settings"]
        radius = wording.radius(settings, settings["main_radius"])
        return Section(
            f"Weakest features at {radius}, among {among}, nats",
            table,
            explanation=_EXPLANATION.format(cap=found["cap"]),
            picture=Picture(_figure(found), "features.png", "Each feature's information"),
        )


def _some_features(encode: Encode, index: Array, x: Array) -> Array:
    return rows(encode(x))[:, index]


def _figure(found: Found) -> Figure:
    index, clean, left = (found[name][:_DRAWN] for name in ("index", "clean", "attacked_frozen"))
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(index))
    axes.bar(places, clean, 0.8, color=ORANGE, label="clean")
    axes.bar(places, left, 0.5, color=BLUE, label="under attack (frozen critic)")
    axes.set_xticks(places, index, fontsize=8, rotation=90 if len(index) > 30 else 0)
    tidy(axes, xlabel="feature, by information lost", ylabel="nats", xlim=(-1, max(len(index), 8)))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
