"""Which label-free figure predicts the accuracy of a robust probe?"""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr

import robust_jax as rj
from robust_jax.experiments.common import controls
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.style import BLUE
from robust_jax.experiments.common.training import TrainingOptions, heading, is_image

# Each encoder's kind, and the multiple of the data set's radius that it trains at.
ENCODERS = {
    "collapsed": ("collapsed", 0.0),
    "random": ("random", 0.0),
    "thumbnail 2": ("thumbnail-2", 0.0),
    "thumbnail 4": ("thumbnail-4", 0.0),
    "PCA-4": ("pca-4", 0.0),
    "PCA": ("pca", 0.0),
    "InfoMax": ("infomax", 0.0),
    "worst_case at 1": ("worst_case", 1.0),
    "supervised at 0": ("supervised", 0.0),
    "supervised at 1": ("supervised", 1.0),
    **{f"neighbour at {share:g}": ("neighbour", share) for share in (0.0, 0.25, 1.0)},
}
# Each figure, and whether more of it (1) or less (-1) is meant to be better.
FIGURES = {
    "retained": 1,
    "clean": 1,
    "attacked": 1,
    "attacked_frozen": 1,
    "drop": -1,
    "paper_drop": -1,
    "breakaway": -1,
}
_EXAMPLES = 2048  # That the critics and the probe of retained train on.
LEGEND = """\
Accuracy is a robust MLP probe's under robust_accuracy, in per cent. breakaway is a chance
(Petrov and Kwiatkowska 2022), and the rest are nats.
paper_drop is Zhu et al.'s vulnerability, clean less attacked_frozen; they give no correlation.
Both drops and breakaway are negated for the correlation, so that 1 is always a perfect guide.
The last row leaves out the neighbour encoders, which train on descriptors like retained's."""


@jax.jit
def breakaway(key: jax.Array, encode: Any, x: jax.Array, ball: rj.Ball) -> jax.Array:
    """How often an attacked code is nearer to another input's code than to its own.

    The attack moves each code as far as it can. Ties count half, or a collapsed encoder would win.
    """
    z = encode(x)
    x_adv = rj.pgd(key, lambda point: jnp.sum((encode(point) - z) ** 2, axis=1), x, ball)
    distances = jnp.sum((encode(x_adv)[:, None] - z[None]) ** 2, axis=2)
    nearer = (1 + jnp.sign(jnp.diag(distances)[:, None] - distances)) / 2
    return jnp.mean(nearer, where=~jnp.eye(len(x), dtype=bool))


def measure(lab: Lab, label: str, teacher: Any) -> dict[str, Any]:
    (kind, share), recipe = ENCODERS[label], lab.run.recipe

    def encoder() -> rj.TrainedEncoder:
        if kind in ("collapsed", "pca-4"):
            return controls.pca(recipe.data.x_train, keep=4 if kind == "pca-4" else 0)
        if kind.startswith("thumbnail"):
            return controls.thumbnail(recipe.data.x_train, int(kind[-1]))
        radius = share * recipe.settings["radius"]
        own = recipe.replace(radius=radius, overshoot=1.0, narrowing=0.0)
        return lab.encoder(label, kind, own)

    model = lab.probe(label, encoder)
    data = recipe.data
    few = dataclasses.replace(
        data, x_train=data.x_train[:_EXAMPLES], y_train=data.y_train[:_EXAMPLES]
    )
    options = {"recipe": dataclasses.replace(recipe, data=few), "teacher": teacher}
    measured = lab.measure(label, model, "accuracy", "retained", "critics", **options)
    accuracy, found = measured["model"], measured["information"]
    nats = {name: found[name]["nats"] for name in [*FIGURES][:4]}
    risk = float(breakaway(lab.key(4), model.encode, recipe.data.x_test[:1000], recipe.ball))
    drops = {"drop": found["drop"], "paper_drop": nats["clean"] - nats["attacked_frozen"]}
    return {"encoder": label, "accuracy": accuracy["robust"], **nats, **drops, "breakaway": risk}


def correlations(rows: list[dict[str, Any]]) -> dict[str, float]:
    def spearman(name: str) -> float:
        pairs = np.array([(FIGURES[name] * row[name], row["accuracy"]) for row in rows])
        return float(spearmanr(pairs).statistic) if np.ptp(pairs, axis=0).all() else 0.0

    # Rows from a folder that an earlier release began lack a figure.
    return {name: spearman(name) for name in FIGURES if all(name in row for row in rows)}


def plot(rows: list[dict[str, Any]], found: dict[str, float]) -> Figure:
    figure = Figure(figsize=(13, 6.4), layout="constrained")
    grid = figure.subplots(2, 4, sharey=True)
    for axes in grid.flat[len(found) :]:
        axes.remove()
    for axes, name in zip(grid.flat, found, strict=False):
        for number, row in enumerate(rows, start=1):
            point = row[name], 100 * row["accuracy"]
            axes.plot(*point, "o", color=BLUE, markersize=4)
            axes.annotate(str(number), point, (3, 3), textcoords="offset points", fontsize=8)
        unit = "chance" if name == "breakaway" else "nats"
        axes.set(title=f"{name}: correlation {found[name]:.2f}", xlabel=unit)
        axes.margins(0.1)
    for axes in grid[:, 0]:
        axes.set_ylabel("robust accuracy, per cent")
    names = [f"{number} {row['encoder']}" for number, row in enumerate(rows, start=1)]
    figure.supxlabel("\n".join(",   ".join(part) for part in (names[:7], names[7:])), fontsize=9)
    return figure


@dataclasses.dataclass(frozen=True)
class Ranking(TrainingOptions):
    """Rank encoders without labels, and compare each ranking with their robust accuracy."""

    CPU_BUDGET: ClassVar[dict[str, int]] = {
        "steps": 500,
        "head_steps": 200,
        "critic_steps": 200,
        "width": 8,
    }
    # Encoders that train on retained's own descriptors are its hardest test for bias.
    COLOUR_BUDGET: ClassVar[dict[str, Any]] = {
        "steady": True,
        "attack_steps": 2,
        "step_fraction": 0.75,
    }

    seed: int = 0
    """Seeds weights, batches and attacks."""
    teacher: str | None = None
    """A name on the Hugging Face Hub, or a folder, whose codes give the clusters of retained."""
    teacher_size: int = 64
    """The side that the teacher resizes images to."""

    def run(self) -> None:
        teacher = rj.pretrained(self.teacher, size=self.teacher_size) if self.teacher else None
        taught = {"teacher": self.teacher, "teacher_size": teacher and self.teacher_size}
        with self.start("ranking", None, seed=self.seed, **taught) as run:
            lab, images = Lab(run, self.seed), is_image(run.recipe.data)
            labels = [label for label in ENCODERS if images or "thumbnail" not in label]
            labels = ["collapsed", "PCA-4", "PCA"] if self.preset == "smoke" else labels
            rows = [
                run.once(label.replace(" ", "-"), functools.partial(measure, lab, label, teacher))
                for label in labels
            ]
            found = correlations(rows)
            others = correlations([row for row in rows if "neighbour" not in row["encoder"]])
            run.results.update(rows=rows, correlations=found, without_neighbour=others)
            run.figure("ranking", plot(rows, found))
            table = [["encoder", "accuracy", *found]]
            for row in rows:
                nats = (f"{row[name]:z.{5 if name == 'breakaway' else 2}f}" for name in found)
                table.append([row["encoder"], f"{100 * row['accuracy']:.1f}", *nats])
            table.append(["Spearman's correlation", "", *(f"{r:z.2f}" for r in found.values())])
            table.append(["without neighbour", "", *(f"{others[name]:z.2f}" for name in found)])
            print(heading(run))
            run.table(table, text_columns=1, name="ranking")
            print(f"\n{LEGEND}")


if __name__ == "__main__":
    rj.run_script(Ranking)
