"""Compares the encoder objectives at equal network size and steps."""

import dataclasses
import time
from typing import Literal

import tyro

from robust_jax._cli.common import DataOptions, check_seed, exit_code
from robust_jax._runs import stages, tables
from robust_jax._runs.settings import resolve
from robust_jax._training.encoder import OBJECTIVES


@dataclasses.dataclass(frozen=True)
class Objectives(DataOptions):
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
        for objective in OBJECTIVES:
            started = time.perf_counter()
            encoder = stages.fit_encoder(objective, objective, settings, data)
            seconds = time.perf_counter() - started
            head = stages.fit_heads(objective, encoder.encode, ["mlp"], settings, data)["mlp"]
            accuracy = stages.measure_accuracy(objective, head.logits, settings, data)
            table.append([objective, *tables.percentages(accuracy), f"{seconds:.0f}"])
        split = "validation" if self.validate else "test"
        print(f"\n{self.data}, {split} accuracy in per cent, {self.preset}, seed {self.seed}")
        print(tables.as_text(table, 1))


if __name__ == "__main__":
    raise SystemExit(exit_code(tyro.cli(Objectives, config=(tyro.conf.FlagCreatePairsOff,)).run))
