"""What a proof costs beside a forward pass and an attack: python -m benchmarks.certificates RUN."""

import dataclasses
import statistics
from pathlib import Path

import jax
import numpy as np
import optax
import tyro
from jax import Array

import robust_jax as rj
from robust_jax._models.load import read_run

from .lowering import seconds

_BATCH = 250


@dataclasses.dataclass(frozen=True)
class Timing:
    run_folder: tyro.conf.Positional[Path]
    """From robust-jax train, or one of an experiment's models, for a named data set."""
    data_dir: Path | None = None
    """As in that command."""
    rounds: int = 3
    """Timed runs of each, after one that compiles."""


def main(options: Timing) -> None:
    model = rj.load(options.run_folder)
    data = rj.load_dataset(read_run(options.run_folder)["settings"]["data"], options.data_dir)
    x, y, ball = data.x_test, data.y_test, model.ball
    batches = [(x[i : i + _BATCH], y[i : i + _BATCH]) for i in range(0, len(x), _BATCH)]
    forward = jax.jit(lambda logits, x: logits(x))

    @jax.jit
    def survives(model: rj.Model, x: Array, y: Array) -> Array:
        def loss(point: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(model.logits(point), y)

        x_adv = rj.pgd(jax.random.key(0), loss, x, ball, step_size=ball.radius / 4)
        return model.logits(x_adv).argmax(axis=1) == y

    works = {
        "forward pass": lambda: [forward(model.logits, part) for part, _ in batches],
        "interval_bounds": lambda: [rj.interval_bounds(model.logits, b, ball) for b, _ in batches],
        "certified_accuracy": lambda: (
            rj.certified_accuracy(model.logits, x, y, ball, branches=0).certified
        ),
        "PGD-10": lambda: np.concatenate([survives(model, *batch) for batch in batches]).mean(),
    }
    rounds = [[*map(seconds, works.values())] for _ in range(options.rounds + 1)]
    print(f"{len(x):,} examples of {data.name}, median of {options.rounds} interleaved rounds")
    medians = [statistics.median(each) for each in zip(*rounds[1:], strict=True)]
    for name, first, median in zip(works, rounds[0], medians, strict=True):
        passes = median / medians[0]
        print(f"{name:<20}{median:7.2f} s {passes:6.1f} passes, {first:6.1f} s with compiling")


if __name__ == "__main__":
    main(tyro.cli(Timing))
