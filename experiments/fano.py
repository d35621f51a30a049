"""Theorem 3.4 of Zhu et al. (2020) against measured robust accuracy, and sound limits beside it."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from matplotlib.figure import Figure
from scipy.stats import entropy
from scipy.stats.contingency import crosstab

import robust_jax as rj
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.style import BLUE, GREEN, ORANGE
from robust_jax.experiments.common.training import TrainingOptions

# Supervised classifiers, trained at these multiples of the data set's radius and attacked at those.
MODELS = {"standard": 0.0, "robust": 1.0}
STRENGTHS = (0.5, 1.0, 2.0, 3.0)
LEGEND = """Per cent, and nats. The code is a supervised classifier's logits, as in the paper.
Estimates: Theorem 3.4 on a neural estimate of the logits' worst-case MI, by the paper's frozen
  critic and by a refitted one. Neither is a certificate; ! marks one that the classifier beats.
Sound: limits on these images for any head that reads the predicted class, by Fano on that class's
  entropy, by Fano on its MI with the label, and by counting.
The paper's best, a robust DenseNet-121 on CIFAR-10: 1.08 nats and a limit of 77.0."""


def raising(logits_fn: Any, target: Array, x: Array) -> Array:
    return jax.nn.log_softmax(logits_fn(x))[:, target]


def code_limits(codes: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Accuracies that no head can pass on these attacked, discrete codes, from the loosest."""
    counts = crosstab(y, codes).count
    of_label, of_code = entropy(counts.sum(axis=1)), entropy(counts.sum(axis=0))
    limit = functools.partial(rj.fano_limit, classes=len(counts), label_entropy=of_label)
    return {
        "entropy": limit(of_code),
        "information": limit(of_label + of_code - entropy(counts.ravel())),
        "counts": float(counts.max(axis=0).sum() / len(y)),
    }


def measure(lab: Lab, name: str, strength: float) -> dict[str, Any]:
    recipe = lab.run.recipe
    data, radius, key = recipe.data, recipe.settings["radius"], jax.random.key(lab.seed)
    encoder = functools.partial(
        lab.encoder, name, "supervised", recipe.replace(radius=MODELS[name] * radius)
    )
    model = lab.probe(name, encoder, "mlp" if MODELS[name] else "mlp_standard")
    logits, recipe = model.logits, recipe.replace(radius=strength * radius)
    ball = recipe.ball
    accuracy = rj.robust_accuracy(key, logits, data.x_test, data.y_test, ball)
    row = {"radius": strength * radius, "robust": accuracy.robust}
    of_logits = dataclasses.replace(model, encode=logits)
    found = lab.measure(f"{name} at {strength:g}", of_logits, "critics", recipe=recipe)
    for critic, estimate in (("frozen", "attacked_frozen"), ("refitted", "attacked")):
        nats = row[f"{critic} nats"] = found["information"][estimate]["nats"]
        row[f"{critic} limit"] = rj.fano_limit(nats, classes=data.classes, sharp=False)
    # Any attack gives sound limits. One that merges codes gives the lowest entropy.
    parts = -(-len(data.x_test) // 1000)
    attacks: list[list[Any]] = [np.array_split(accuracy.x_adv, parts)]
    for target in np.arange(data.classes, dtype=np.int32):
        objective = Partial(raising, logits, target)
        attacks.append(
            [rj.pgd(key, objective, x, ball) for x in np.array_split(data.x_test, parts)]
        )
    predict = jax.jit(lambda x: logits(x).argmax(axis=1))
    limits = [code_limits(np.concatenate([*map(predict, each)]), data.y_test) for each in attacks]
    return row | {kind: min(each[kind] for each in limits) for kind in limits[0]}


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
        with self.start("fano", seed=self.seed) as run:
            lab = Lab(run, self.seed)
            strengths = STRENGTHS[1:2] if self.preset == "smoke" else STRENGTHS
            for name in MODELS:
                run.results[name] = [
                    run.once(f"{name}-{each:g}", functools.partial(measure, lab, name, each))
                    for each in strengths
                ]
            print(f"\n{LEGEND}\n")
            run.table(as_table(run.results), text_columns=1, name="fano")
            run.figure("fano", draw(run.results, run.recipe.data.classes))


if __name__ == "__main__":
    rj.run_script(Fano)
