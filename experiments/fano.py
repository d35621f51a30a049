"""Theorem 3.4 of Zhu et al. (2020) against measured robust accuracy, and sound limits beside it."""

import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from matplotlib.figure import Figure

import robust_jax as rj
from robust_jax._callables import Encode, as_traced, in_batches
from robust_jax._cli.common import run_module
from robust_jax._data.dataset import Dataset
from robust_jax._information.fano import code_limits
from robust_jax._runs import stages
from robust_jax._runs.figures import BLUE, GREEN, ORANGE
from robust_jax._runs.settings import Settings
from robust_jax._runs.tables import as_text

from ._shared import Output
from ._training import TrainingOptions, recorded

# Supervised classifiers, trained at these multiples of the data set's radius and attacked at those.
MODELS = {"standard": 0.0, "robust": 1.0}
STRENGTHS = (0.5, 1.0, 2.0, 3.0)
LEGEND = """Per cent, and nats. The code is a supervised classifier's logits, as in the paper.
Estimates: Theorem 3.4 on a neural estimate of the logits' worst-case MI, by the paper's frozen
  critic and by a refitted one. Neither is a certificate; ! marks one that the classifier beats.
Sound: limits on these images for any head that reads the predicted class, by Fano on that class's
  entropy, by Fano on its MI with the label, and by counting.
The paper's best, a robust DenseNet-121 on CIFAR-10: 1.08 nats and a limit of 77.0."""


def raising(logits_fn: Encode, target: Array, x: Array) -> Array:
    return jax.nn.log_softmax(logits_fn(x))[:, target]


def measure(logits: Encode, settings: Settings, data: Dataset) -> dict[str, Any]:
    key, ball, x, y = jax.random.key(settings.seed), settings.ball, data.x_test, data.y_test
    label = f"radius {settings.radius:.3g}"
    row: dict[str, Any] = {"radius": settings.radius}
    accuracy = rj.robust_accuracy(key, logits, x, y, ball)
    row["robust"] = accuracy.robust
    information = stages.measure_information(label, logits, settings, data)
    for name, field in (("frozen", "attacked_frozen"), ("refitted", "attacked")):
        nats = row[f"{name} nats"] = information[field]["nats"]
        row[f"{name} limit"] = rj.fano_limit(nats, classes=data.classes, sharp=False)
    # Any attack gives sound limits. One that merges codes gives the lowest entropy.
    attacks = [accuracy.x_adv]
    for target in np.arange(data.classes, dtype=np.int32):
        objective = Partial(raising, logits, target)
        batches = np.array_split(x, -(-len(x) // 1000))
        attacks.append(np.concatenate([rj.pgd(key, objective, each, ball) for each in batches]))
    limits = [
        code_limits(in_batches(as_traced(logits), each).argmax(axis=1), y) for each in attacks
    ]
    for name in ("entropy", "information", "counts"):
        row[name] = min(getattr(each, f"from_{name}") for each in limits)
    return row


def as_table(found: dict[str, list[dict[str, Any]]]) -> list[list[str]]:
    table = [["model", *next(iter(found.values()))[0]]]
    for model, rows in found.items():
        for row in rows:
            cells = [f"{row['radius']:.3g}"]
            for name, value in list(row.items())[1:]:
                beaten = "!" if value < row["robust"] else ""
                cells.append(f"{value:z.2f}" if "nats" in name else f"{beaten}{100 * value:.1f}")
            table.append([model, *cells])
    return table


def draw(found: dict[str, list[dict[str, Any]]], classes: int) -> Figure:
    figure = Figure(figsize=(10.5, 3.8), layout="constrained")
    estimated, sound = figure.subplots(1, 2, sharey=True)
    every = [row["frozen nats"] for rows in found.values() for row in rows]
    nats = np.linspace(min(0, *every), max(np.log(classes), *every), 200)
    for sharp, style, label in ((False, "-", "Theorem 3.4"), (True, ":", "sharp Fano")):
        limits = [100 * rj.fano_limit(value, classes=classes, sharp=sharp) for value in nats]
        estimated.plot(nats, limits, style, color=GREEN, label=label)
    for (model, rows), colour in zip(found.items(), (ORANGE, BLUE), strict=True):
        radii, robust = [row["radius"] for row in rows], [100 * row["robust"] for row in rows]
        estimated.plot([row["frozen nats"] for row in rows], robust, "o", color=colour, label=model)
        sound.plot(radii, robust, "o-", color=colour, label=f"{model}: measured")
        counted = [100 * row["counts"] for row in rows]
        sound.plot(radii, counted, "--", color=colour, label=f"{model}: limit by counting")
    estimated.set(title="Estimated limit", xlabel="worst-case MI of the logits, nats")
    estimated.set_ylabel("robust accuracy, per cent")
    sound.set(title="Sound limit on heads that read the class", xlabel="L-infinity radius")
    estimated.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    sound.legend(frameon=False)
    return figure


@dataclasses.dataclass(frozen=True)
class Fano(TrainingOptions):
    """Train a standard and a robust classifier, and set limits from information beside them."""

    SMOKE_BUDGET: ClassVar[dict[str, int]] = {"steps": 20, "head_steps": 20, "critic_steps": 5}

    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        settings, data = self.prepare(self.seed)
        with self.output("fano", **recorded(settings, data)) as output:
            self.fill(output, settings, data)

    def fill(self, output: Output, settings: Settings, data: Dataset) -> None:
        def at(multiple: float) -> Settings:
            return dataclasses.replace(settings, radius=multiple * settings.radius)

        for model, multiple in MODELS.items():
            encoder = stages.fit_encoder(model, "supervised", at(multiple), data)
            kind = "mlp" if multiple else "mlp_standard"
            head = stages.fit_heads(model, encoder.encode, [kind], settings, data)[kind]
            strengths = STRENGTHS[1:2] if self.preset == "smoke" else STRENGTHS
            output.results[model] = [measure(head.logits, at(each), data) for each in strengths]
        print(f"\n{LEGEND}\n\n{as_text(as_table(output.results), 1)}")
        output.figures = {"fano.png": draw(output.results, data.classes)}


if __name__ == "__main__":
    run_module(Fano)
