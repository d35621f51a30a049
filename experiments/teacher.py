"""Trains the small encoder with a pretrained teacher, to set beside hardening that teacher."""

import dataclasses
import functools
from typing import Any

import robust_jax as rj
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.training import TrainingOptions, heading


@dataclasses.dataclass(frozen=True)
class Teacher(TrainingOptions):
    """Train the neighbour objective on a pretrained model's codes, and score two robust heads."""

    teacher: str = "timm/resnet18.a1_in1k"
    """A name on the Hugging Face Hub, or a folder."""
    teacher_size: int = 64
    """The side that the teacher resizes images to."""
    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        teacher = rj.pretrained(self.teacher, size=self.teacher_size)
        settings = {"teacher": self.teacher, "teacher_size": self.teacher_size, "seed": self.seed}
        with self.start("teacher", **settings) as run:
            lab = Lab(run, self.seed)
            student = functools.cache(
                lambda: lab.encoder("student", "neighbour", run.recipe, teacher=teacher)
            )

            def measure(head: str) -> dict[str, Any]:
                found = lab.accuracy(head, lab.probe(head, student, head))
                return {**found, "seconds": lab.seconds.get("student")}

            table = [["head", "clean", "PGD", "robust", "encoder's seconds"]]
            for head in ("linear", "mlp"):
                row = run.results[head] = run.once(head, functools.partial(measure, head))
                clean, pgd, robust = (f"{100 * row[key]:.1f}" for key in ("clean", "pgd", "robust"))
                seconds = "resumed" if row["seconds"] is None else f"{row['seconds']:.0f}"
                table.append([head, clean, pgd, "?" * row["masked"] + robust, seconds])
            print(f"{heading(run)}. Accuracy in per cent")
            run.table(table, text_columns=1, name="teacher")


if __name__ == "__main__":
    rj.run_script(Teacher)
