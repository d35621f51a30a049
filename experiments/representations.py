"""The accuracy tables of Zhu et al. (2020), with the neighbour objective and two controls."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
from matplotlib.figure import Figure

import robust_jax as rj
from robust_jax.experiments.common import paper
from robust_jax.experiments.common.lab import Lab, for_encoder
from robust_jax.experiments.common.options import check_seed
from robust_jax.experiments.common.style import BLUE, GREEN, ORANGE
from robust_jax.experiments.common.training import TrainingOptions, heading

EncoderName = Literal[
    "dim",
    "local",
    "local_clean",
    "infomax",
    "worst_case",
    "neighbour",
    "supervised",
    "random",
    "pca",
]
Training = Literal["standard", "stopped", "robust"]
Head = Literal["mlp", "linear"]

TRAININGS = {
    "dim": ("standard", "robust"),
    "local": ("standard", "stopped", "robust"),
    "local_clean": ("standard", "stopped", "robust"),
    "infomax": ("standard", "robust"),
    "worst_case": ("standard", "stopped", "robust"),
    "neighbour": ("standard", "stopped", "robust"),
    "supervised": ("standard", "robust"),
    "random": ("robust",),
    "pca": ("robust",),
}
FIGURES = ("clean", "pgd", "robust")
LEGEND = """\
Per cent, as mean ± standard deviation over seeds. PGD is the paper's attack; quote robust.
The paper's figures are clean / PGD, for mnist, fashion-mnist, svhn and cifar10 alone.
Its rows are local and dim (Deep InfoMax), as its code has them. Only supervised sees labels.
local_clean is not the paper's: its critic reads the clean image.
Stopped is a standard head at the checkpoint that does best under PGD on held-out training images.
? marks masked gradients. Seconds are for training the encoder and that head, if neither resumed."""


def measure(run: rj.Run, row: dict[str, Any], encoder: Callable[..., Any]) -> dict[str, Any]:
    name, training, head, seed = row.values()
    lab, label = Lab(run, seed), f"{name}, {training} {head}, seed {seed}"
    if name == "supervised":
        recipe = run.recipe if training == "robust" else run.recipe.replace(radius=0.0)
        model, times = lab.classifier(label, recipe, head), [lab.seconds.get(label)]
    else:
        kind = head if training == "robust" else f"{head}_{training}"
        model = lab.probe(
            label, lambda: encoder(name, seed)[0], kind, for_encoder(run.recipe, name)
        )
        of_head = lab.seconds.get(f"{label}, head")
        times = [of_head, of_head and encoder(name, seed)[1]]
    seconds = None if None in times else round(sum(filter(None, times)), 1)
    return {**row, **lab.accuracy(label, model), "seconds": seconds}


def summarise(trials: list[dict[str, Any]], data: str) -> list[dict[str, Any]]:
    """One row for each encoder, training and head, over its seeds."""
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for trial in trials:
        groups.setdefault((trial["encoder"], trial["training"], trial["head"]), []).append(trial)
    rows = []
    for (encoder, training, head), group in groups.items():
        row: dict[str, Any] = {"encoder": encoder, "training": training, "head": head}
        for name in (*FIGURES, "seconds"):
            values = [trial[name] for trial in group if trial[name] is not None]
            spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
            row[name] = {"mean": float(np.mean(values)) if values else None, "spread": spread}
        printed = paper.ACCURACY.get(data, {}).get((encoder, training))
        row["paper"] = printed and (printed[:2] if head == "mlp" else printed[2:])
        rows.append({**row, "masked": any(trial["masked"] for trial in group)})
    return rows


def table(rows: list[dict[str, Any]]) -> list[list[str]]:
    def cell(figure: dict[str, Any]) -> str:
        spread = "" if figure["spread"] is None else f" ± {100 * figure['spread']:.2f}"
        return f"{100 * figure['mean']:.2f}{spread}"

    lines = [["encoder", "training", "head", "clean", "PGD", "robust", "seconds", "the paper"]]
    for row in rows:
        clean, pgd, robust = (cell(row[name]) for name in FIGURES)
        printed = "{:.2f} / {:.2f}".format(*row["paper"]) if row["paper"] else ""
        seconds = "" if row["seconds"]["mean"] is None else f"{row['seconds']['mean']:.0f}"
        figures = clean, pgd, "?" * row["masked"] + robust, seconds, printed
        lines.append([row["encoder"], row["training"], row["head"], *figures])
    return lines


def plot(rows: list[dict[str, Any]], title: str) -> Figure:
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    for name, colour, size in zip(FIGURES, (GREEN, ORANGE, BLUE), (7, 8, 5), strict=True):
        means = [100 * row[name]["mean"] for row in rows]
        spreads = [100 * (row[name]["spread"] or 0) for row in rows]
        label = name.replace("pgd", "PGD")
        axes.errorbar(means, places, xerr=spreads, fmt="o", color=colour, ms=size, label=label)
    printed = [(*row["paper"], i) for i, row in enumerate(rows) if row["paper"]]
    if printed:
        clean, pgd, at = np.transpose(printed)
        axes.plot(clean, at, "x", color=GREEN, label="the paper, clean")
        axes.plot(pgd, at, "x", color=ORANGE, label="the paper, PGD")
    axes.set_yticks(places, ["{encoder}, {training} {head}".format(**row) for row in rows])
    axes.set(xlim=(-2, 102), ylim=(len(rows) - 0.5, -0.5), xlabel="per cent")
    axes.set_title(title, parse_math=False)
    axes.grid(axis="y", color="#eeeeee")
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


@dataclasses.dataclass(frozen=True)
class Representations(TrainingOptions):
    """Train every encoder and head of Zhu et al.'s tables, and attack them."""

    seeds: tuple[int, ...] = (0, 1, 2)
    """One trial for each. Finished trials are kept, so a later command can add seeds or rows."""
    encoders: tuple[EncoderName, ...] = ("dim", "local", "neighbour", "supervised", "random", "pca")
    """The rows to run. infomax and worst_case follow the paper's text, and not its code.
    local_clean is local with a critic that reads the clean image."""
    trainings: tuple[Training, ...] = get_args(Training)
    """How the heads are trained."""
    heads: tuple[Head, ...] = get_args(Head)
    """Their shapes."""
    budget: Literal["neighbour", "local"] | None = None
    """Whose tuning every row gets, by default that of the preset's objective."""

    def run(self) -> None:
        wanted = [
            {"encoder": name, "training": training, "head": head, "seed": seed}
            for name in dict.fromkeys(self.encoders)
            for seed in dict.fromkeys(self.seeds)
            for training in TRAININGS[name]
            for head in get_args(Head)
            if training in self.trainings and head in self.heads
        ]
        if not wanted:
            raise rj.InputError(
                "These flags select no row. Give each a value, and note that random and pca have "
                "only robust heads, and dim, infomax and supervised no stopped ones."
            )
        for name in sorted({*self.encoders} - {row["encoder"] for row in wanted}):
            has = ", ".join(TRAININGS[name])
            print(f"{name} is left out: its --trainings are {has}.", file=sys.stderr)
        for seed in self.seeds:
            check_seed(seed)

        @functools.lru_cache(maxsize=1)
        def encoder(name: str, seed: int) -> tuple[rj.TrainedEncoder, float | None]:
            lab, label = Lab(run, seed), f"{name}, seed {seed}"
            return lab.encoder(label, name, run.recipe), lab.seconds.get(label)

        with self.start("representations", self.budget) as run:
            trials = [
                run.once(
                    "-".join(map(str, row.values())), functools.partial(measure, run, row, encoder)
                )
                for row in wanted
            ]
            rows = summarise(trials, run.settings["data"])
            run.results.update(rows=rows, trials=trials)
            title = "Accuracy on {data} ({preset}, {steps:,} steps, {test_images:,} images)"
            run.figure("accuracy", plot(rows, title.format(**run.settings)))
            print(f"{heading(run)}, seeds {', '.join(map(str, dict.fromkeys(self.seeds)))}")
            run.table(table(rows), text_columns=3, name="accuracy")
            print(f"\n{LEGEND}")


if __name__ == "__main__":
    rj.run_script(Representations)
