"""Compares the encoder objectives at equal network size and steps."""

import dataclasses
import time

from robust_jax._callables import Encode
from robust_jax._cli.common import run_module
from robust_jax._data.dataset import Dataset
from robust_jax._runs import stages, tables
from robust_jax._runs.settings import Settings
from robust_jax._training.encoder import OBJECTIVES

from ._shared import Output
from ._training import TrainingOptions, heading, recorded


@dataclasses.dataclass(frozen=True)
class Objectives(TrainingOptions):
    """Train an encoder by each objective, and print its adversarial MLP head's accuracy."""

    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        settings, data = self.prepare(self.seed)
        with self.output("objectives", **recorded(settings, data)) as output:
            self.fill(output, settings, data)

    def fill(self, output: Output, settings: Settings, data: Dataset) -> None:
        table = [["objective", "clean", "PGD", "robust", "encoder's seconds"]]

        def add_row(label: str, encode: Encode, seconds: str) -> None:
            head = stages.fit_heads(label, encode, ["mlp"], settings, data)["mlp"]
            accuracy = stages.measure_accuracy(label, head.logits, settings, data)
            output.results[label] = accuracy
            table.append([label, *tables.percentages(accuracy), seconds])

        rows = [(objective, objective, settings) for objective in OBJECTIVES]
        # Two controls separate what the attacker adds from what the objective and the head do.
        rows.append(
            ("neighbour, no attacker", "neighbour", dataclasses.replace(settings, radius=0.0))
        )
        for label, objective, training in rows:
            started = time.perf_counter()
            encode = stages.make_encoder(label, objective, training, data)
            add_row(label, encode, f"{time.perf_counter() - started:.0f}")
        add_row("raw pixels", lambda x: x, "0")
        print(f"{heading(settings, data, self.preset)}, seed {self.seed}. Accuracy in per cent")
        print(tables.as_text(table, 1))


if __name__ == "__main__":
    run_module(Objectives)
