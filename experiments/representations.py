"""The accuracy tables of Zhu et al. (2020), with the neighbour objective and two controls."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
from matplotlib.figure import Figure

from robust_jax._callables import Encode
from robust_jax._cli.common import check_seed, run_module
from robust_jax._data.dataset import Dataset
from robust_jax._data.files import note
from robust_jax._runs import stages
from robust_jax._runs.figures import BLUE, GREEN, ORANGE
from robust_jax._runs.networks import head_module
from robust_jax._runs.settings import Settings
from robust_jax._runs.tables import as_text

from ._paper import ACCURACY
from ._training import TrainingOptions, heading, recorded

EncoderName = Literal["infomax", "worst_case", "neighbour", "supervised", "random", "pca"]
Training = Literal["standard", "stopped", "robust"]
Head = Literal["mlp", "linear"]

TRAININGS = {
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
Its objective is worst_case, and neighbour is ours. Only the supervised encoders see labels.
Stopped is a standard head at the checkpoint that does best under PGD on held-out training images.
? marks masked gradients. Seconds are for training the encoder and that head."""


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def measure(
    encoder: Callable[[], tuple[Encode, float]], row: dict[str, Any], base: Settings, data: Dataset
) -> dict[str, Any]:
    name, training, head, seed = row.values()
    settings, label = dataclasses.replace(base, seed=seed), f"{name}, seed {seed}"
    if name == "supervised":
        trained = settings if training == "robust" else dataclasses.replace(settings, radius=0.0)
        modules = settings.encoder, head_module(head, data.classes)
        logits, seconds = timed(lambda: stages.fit_classifier(label, *modules, trained, data))
    else:
        (encode, before), kind = encoder(), head if training == "robust" else f"{head}_{training}"
        heads, seconds = timed(lambda: stages.fit_heads(label, encode, [kind], settings, data))
        logits, seconds = heads[kind].logits, before + seconds
    accuracy = stages.measure_accuracy(f"{label}: {head}", logits, settings, data)
    return {**row, **accuracy, "seconds": round(seconds, 1)}


def summarise(trials: list[dict[str, Any]], data: str) -> list[dict[str, Any]]:
    """One row for each encoder, training and head, over its seeds."""
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for trial in trials:
        groups.setdefault((trial["encoder"], trial["training"], trial["head"]), []).append(trial)
    rows = []
    for (encoder, training, head), group in groups.items():
        row: dict[str, Any] = {"encoder": encoder, "training": training, "head": head}
        for name in (*FIGURES, "seconds"):
            values = [trial[name] for trial in group]
            spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
            row[name] = {"mean": float(np.mean(values)), "spread": spread}
        paper = ACCURACY.get(data, {}).get((encoder, training))
        row["paper"] = paper and (paper[:2] if head == "mlp" else paper[2:])
        rows.append({**row, "masked": any(trial["masked"] for trial in group)})
    return rows


def table(rows: list[dict[str, Any]]) -> str:
    def cell(figure: dict[str, Any]) -> str:
        spread = "" if figure["spread"] is None else f" ± {100 * figure['spread']:.2f}"
        return f"{100 * figure['mean']:.2f}{spread}"

    lines = [["encoder", "training", "head", "clean", "PGD", "robust", "seconds", "the paper"]]
    for row in rows:
        clean, pgd, robust = (cell(row[name]) for name in FIGURES)
        paper = "{:.2f} / {:.2f}".format(*row["paper"]) if row["paper"] else ""
        figures = clean, pgd, "?" * row["masked"] + robust, f"{row['seconds']['mean']:.0f}", paper
        lines.append([row["encoder"], row["training"], row["head"], *figures])
    return as_text(lines, 3)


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
    encoders: tuple[EncoderName, ...] = get_args(EncoderName)
    """The rows to run."""
    trainings: tuple[Training, ...] = get_args(Training)
    """How the heads are trained."""
    heads: tuple[Head, ...] = get_args(Head)
    """Their shapes."""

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
            raise ValueError(
                "These flags select no row. Give each a value, and note that random and pca have "
                "only robust heads, and infomax and supervised no stopped ones."
            )
        for name in sorted({*self.encoders} - {row["encoder"] for row in wanted}):
            note(f"{name} is left out: its --trainings are {', '.join(TRAININGS[name])}.")
        for seed in self.seeds:
            check_seed(seed)
        settings, data = self.prepare(self.seeds[0])
        shared = {k: v for k, v in recorded(settings, data).items() if k != "seed"}

        @functools.lru_cache(maxsize=1)
        def encoder(name: str, seed: int) -> tuple[Encode, float]:
            seeded = dataclasses.replace(settings, seed=seed)
            return timed(lambda: stages.make_encoder(f"{name}, seed {seed}", name, seeded, data))

        with self.output("representations", **shared) as output:
            trials = []
            for row in wanted:
                get = functools.partial(encoder, row["encoder"], row["seed"])
                work = functools.partial(measure, get, row, settings, data)
                trials.append(output.once("-".join(map(str, row.values())), work))
            rows = summarise(trials, data.name)
            output.results.update(rows=rows, trials=trials)
            budget = f"{self.preset}, {settings.steps:,} steps, {len(data.x_test):,} images"
            output.figures["accuracy.png"] = plot(rows, f"Accuracy on {data.name} ({budget})")
            seeds = ", ".join(map(str, dict.fromkeys(self.seeds)))
            print(f"{heading(settings, data, self.preset)}, seeds {seeds}")
            print(f"{table(rows)}\n\n{LEGEND}")


if __name__ == "__main__":
    run_module(Representations)
