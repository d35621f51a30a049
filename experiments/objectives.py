"""Compares the encoder objectives at equal network size and steps."""

import dataclasses
import functools
from typing import Any

import robust_jax as rj
from robust_jax.experiments.common import controls
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.training import TrainingOptions, heading

# Each row's objective, and the multiple of the radius that it trains at. The two controls separate
# what the attacker adds from what the objective and the head do.
ROWS = {
    **{name: (name, 1.0) for name in ("neighbour", "worst_case", "infomax", "supervised")},
    "neighbour, no attacker": ("neighbour", 0.0),
    "raw pixels": (None, 0.0),
}


def measure(lab: Lab, label: str) -> dict[str, Any]:
    objective, share = ROWS[label]
    recipe = lab.run.recipe.replace(radius=share * lab.run.settings["radius"])
    model = lab.probe(
        label, lambda: lab.encoder(label, objective, recipe) if objective else controls.raw()
    )
    seconds = lab.seconds.get(label) if objective else 0
    return {**lab.accuracy(label, model), "seconds": seconds}


@dataclasses.dataclass(frozen=True)
class Objectives(TrainingOptions):
    """Train an encoder by each objective, and print its adversarial MLP head's accuracy."""

    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        with self.start("objectives", seed=self.seed) as run:
            lab = Lab(run, self.seed)
            table = [["objective", "clean", "PGD", "robust", "encoder's seconds"]]
            for label in ROWS:
                row = run.results[label] = run.once(label, functools.partial(measure, lab, label))
                clean, pgd, robust = (f"{100 * row[key]:.1f}" for key in ("clean", "pgd", "robust"))
                seconds = "resumed" if row["seconds"] is None else f"{row['seconds']:.0f}"
                table.append([label, clean, pgd, "?" * row["masked"] + robust, seconds])
            print(f"{heading(run)}. Accuracy in per cent")
            run.table(table, text_columns=1, name="objectives")


if __name__ == "__main__":
    rj.run_script(Objectives)
