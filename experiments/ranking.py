"""Which label-free figure predicts the accuracy of a robust probe?"""

import dataclasses
import functools
import warnings
from typing import Any, ClassVar

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr

import robust_jax as rj
from robust_jax.experiments.common import controls
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.style import BLUE
from robust_jax.experiments.common.training import TrainingOptions, heading

# Each encoder's kind, and the multiple of the data set's radius that it trains at.
ENCODERS = {
    "collapsed": ("collapsed", 0.0),
    "random": ("random", 0.0),
    "PCA-4": ("pca-4", 0.0),
    "PCA": ("pca", 0.0),
    "InfoMax": ("infomax", 0.0),
    "worst_case at 1": ("worst_case", 1.0),
    "supervised at 0": ("supervised", 0.0),
    "supervised at 1": ("supervised", 1.0),
    **{f"neighbour at {share:g}": ("neighbour", share) for share in (0.0, 0.25, 0.5, 1.0, 2.0)},
}
# Each figure, and whether more of it (1) or less (-1) is meant to be better.
FIGURES = {
    "retained": 1,
    "clean": 1,
    "attacked": 1,
    "attacked_frozen": 1,
    "drop": -1,
    "paper_drop": -1,
}
LEGEND = """\
Accuracy is a robust MLP probe's under robust_accuracy, in per cent. The rest are nats.
paper_drop is Zhu et al.'s vulnerability, clean less attacked_frozen; they give no correlation.
Both drops are negated for the correlation, so that 1 is always a perfect guide."""


def measure(lab: Lab, label: str) -> dict[str, Any]:
    (kind, share), recipe = ENCODERS[label], lab.run.recipe

    def encoder() -> rj.TrainedEncoder:
        if kind in ("collapsed", "pca-4"):
            return controls.pca(recipe.data.x_train, keep=4 if kind == "pca-4" else 0)
        radius = share * recipe.settings["radius"]
        return lab.encoder(label, kind, recipe.replace(radius=radius, overshoot=1.0))

    model = lab.probe(label, encoder)
    with warnings.catch_warnings():
        if kind == "collapsed":  # Its gradients are truly zero, not masked.
            warnings.simplefilter("ignore", RuntimeWarning)
        accuracy = lab.accuracy(label, model.logits)
    found = lab.information(label, model.encode)
    nats = {name: getattr(found, name).nats for name in FIGURES if "drop" not in name}
    drops = {"drop": found.drop, "paper_drop": nats["clean"] - nats["attacked_frozen"]}
    return {"encoder": label, "accuracy": accuracy["robust"], **nats, **drops}


def correlations(rows: list[dict[str, Any]]) -> dict[str, float]:
    def spearman(name: str) -> float:
        pairs = np.array([(FIGURES[name] * row[name], row["accuracy"]) for row in rows])
        return float(spearmanr(pairs).statistic) if np.ptp(pairs, axis=0).all() else 0.0

    return {name: spearman(name) for name in FIGURES}


def plot(rows: list[dict[str, Any]], found: dict[str, float]) -> Figure:
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    grid = figure.subplots(2, 3, sharey=True)
    for axes, name in zip(grid.flat, FIGURES, strict=True):
        for number, row in enumerate(rows, start=1):
            point = row[name], 100 * row["accuracy"]
            axes.plot(*point, "o", color=BLUE, markersize=4)
            axes.annotate(str(number), point, (3, 3), textcoords="offset points", fontsize=8)
        axes.set(title=f"{name}: correlation {found[name]:.2f}", xlabel="nats")
        axes.margins(0.1)
    for axes in grid[:, 0]:
        axes.set_ylabel("robust accuracy, per cent")
    names = [f"{number} {row['encoder']}" for number, row in enumerate(rows, start=1)]
    figure.supxlabel("\n".join(",   ".join(part) for part in (names[:7], names[7:])), fontsize=9)
    return figure


@dataclasses.dataclass(frozen=True)
class Ranking(TrainingOptions):
    """Rank encoders without labels, and compare each ranking with their robust accuracy."""

    CPU_BUDGET: ClassVar[dict[str, int]] = {"steps": 500, "head_steps": 200, "critic_steps": 300}

    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        labels = ["collapsed", "PCA-4", "PCA"] if self.preset == "smoke" else ENCODERS
        with self.start("ranking", seed=self.seed) as run:
            lab = Lab(run, self.seed)
            rows = [
                run.once(label.replace(" ", "-"), functools.partial(measure, lab, label))
                for label in labels
            ]
            found = correlations(rows)
            run.results.update(rows=rows, correlations=found)
            run.figure("ranking", plot(rows, found))
            table = [["encoder", "accuracy", *FIGURES]]
            for row in rows:
                nats = (f"{row[name]:z.2f}" for name in FIGURES)
                table.append([row["encoder"], f"{100 * row['accuracy']:.1f}", *nats])
            table.append(["Spearman's correlation", "", *(f"{r:z.2f}" for r in found.values())])
            print(heading(run))
            run.table(table, text_columns=1, name="ranking")
            print(f"\n{LEGEND}")


if __name__ == "__main__":
    rj.run_script(Ranking)
