"""Encoders trained on interval bounds: without labels, and with them as the control."""

import dataclasses
import functools
from typing import Any, Literal, get_args

import numpy as np

import robust_jax as rj
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.options import check_seed
from robust_jax.experiments.common.training import TrainingOptions, heading

EncoderName = Literal["label-free", "supervised"]
FIGURES = "mlp clean", "mlp certified", "linear clean", "linear certified", "nats", "seconds"
LEGEND = """\
Accuracy in per cent, as mean ± standard deviation over seeds. Nats are the floor on the worst-case
information, at 95% confidence. Seconds are for training the encoder, if it did not resume."""


def measure(lab: Lab, name: str) -> dict[str, Any]:
    recipe, label = lab.run.recipe, f"{name}, seed {lab.seed}"
    data, row = recipe.data, {"encoder": name, "seed": lab.seed}
    labels = {"labels": data.y_train} if name == "supervised" else {}
    encoder = functools.cache(lambda: lab.encoder(label, "certified", recipe, **labels))
    for head in ("mlp", "linear"):
        model = lab.probe(f"{label}, {head}", encoder, head)
        tests = data.x_test, data.y_test
        found = rj.certified_accuracy(model.logits, *tests, recipe.ball, branches=0)
        row |= {f"{head} clean": 100 * found.clean, f"{head} certified": 100 * found.certified}
    options = {"held_out": data.x_test, "steps": recipe.settings["head_steps"]}
    floor = rj.certified_information(
        lab.key(3), model.encode, data.x_train[:20_000], recipe.ball, **options
    )
    return row | {"nats": floor.nats, "information": floor, "seconds": lab.seconds.get(label)}


def cell(trials: list[dict[str, Any]], figure: str) -> str:
    values = [trial[figure] for trial in trials if trial[figure] is not None]
    form = ".0f" if figure == "seconds" else ".2f"
    spread = f" ± {np.std(values, ddof=1):{form}}" if len(values) > 1 else ""
    return f"{np.mean(values):{form}}{spread}" if values else ""


@dataclasses.dataclass(frozen=True)
class Certified(TrainingOptions):
    """Train the certified objective and its heads, and prove their accuracy and information."""

    seeds: tuple[int, ...] = (0, 1, 2)
    """One trial for each. Finished trials are kept, so a later command can add seeds or rows."""
    encoders: tuple[EncoderName, ...] = get_args(EncoderName)
    """The rows to run."""

    def run(self) -> None:
        if not (self.seeds and self.encoders):
            raise rj.InputError("These flags select no row. Give --seeds and --encoders a value.")
        for seed in self.seeds:
            check_seed(seed)
        with self.start("certified", "certified") as run:
            table = [["encoder", *FIGURES]]
            for name in dict.fromkeys(self.encoders):
                trials = run.results[name] = [
                    run.once(f"{name}-{seed}", functools.partial(measure, Lab(run, seed), name))
                    for seed in dict.fromkeys(self.seeds)
                ]
                table.append([name, *(cell(trials, figure) for figure in FIGURES)])
            print(f"{heading(run)}, seeds {', '.join(map(str, dict.fromkeys(self.seeds)))}")
            run.table(table, text_columns=1, name="certified")
            print(f"\n{LEGEND}")


if __name__ == "__main__":
    rj.run_script(Certified)
