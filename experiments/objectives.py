"""Compares the encoder objectives at equal network size and steps."""

import dataclasses
import time
from typing import Literal

from robust_jax._callables import Encode
from robust_jax._cli.common import TrainingDataOptions, check_seed, run_module
from robust_jax._runs import stages, tables
from robust_jax._runs.settings import resolve
from robust_jax._training.encoder import OBJECTIVES


@dataclasses.dataclass(frozen=True)
class Objectives(TrainingDataOptions):
    """Train an encoder by each objective, and print its adversarial MLP head's accuracy."""

    preset: Literal["smoke", "cpu", "paper"] = "cpu"
    """Network sizes and budgets. smoke only checks that the code runs."""
    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        check_seed(self.seed)
        data = self.load()
        preset = "cpu" if self.preset == "smoke" else self.preset
        settings = resolve(self.data, data, validate=self.validate, seed=self.seed, preset=preset)
        if self.preset == "smoke":
            settings = dataclasses.replace(settings, width=2, steps=5, head_steps=5)
        table = [["objective", "clean", "PGD-10", "robust", "encoder's seconds"]]

        def add_row(label: str, encode: Encode, seconds: str) -> None:
            head = stages.fit_heads(label, encode, ["mlp"], settings, data)["mlp"]
            accuracy = stages.measure_accuracy(label, head.logits, settings, data)
            table.append([label, *tables.percentages(accuracy), seconds])

        rows = [(objective, objective, settings) for objective in OBJECTIVES]
        # Two controls separate what the attacker adds from what the objective and the head do.
        rows.append(
            ("neighbour, no attacker", "neighbour", dataclasses.replace(settings, radius=0.0))
        )
        for label, objective, training in rows:
            started = time.perf_counter()
            encoder = stages.fit_encoder(label, objective, training, data)
            add_row(label, encoder.encode, f"{time.perf_counter() - started:.0f}")
        add_row("raw pixels", lambda x: x, "0")
        split = "validation" if self.validate else "test"
        print(f"\n{self.data}, {split} accuracy in per cent, {self.preset}, seed {self.seed}")
        print(tables.as_text(table, 1))


if __name__ == "__main__":
    run_module(Objectives)
