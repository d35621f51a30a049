"""The hardness job: the ceiling, the Monge adversary and the loss floors at each radius."""

import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from .._data.dataset import Label, Sample
from .._hardness.ceiling import AccuracyCeiling, ceilings
from .._hardness.floors import loss_floor
from .._hardness.losses import ProperLoss
from .._threat import Ball
from .._transport.monge import monge_adversary
from .folder import RESULTS, occupy, read_arrays, read_json, write_arrays, write_json
from .progress import progress_bar
from .settings import environment

EVIDENCE = "evidence.npz"

_CEILING_KEYS = ("ceiling", "attained", "cross_entropy")
_MONGE_KEYS = ("w1", "w2_squared", "tangent", "jensen", "floor")


@dataclasses.dataclass(frozen=True)
class SweepSettings:
    """Two sweeps with equal settings are the same run."""

    data: str
    split: str
    data_sha256: str
    classes: tuple[Label, ...]
    per_class: int
    seed: int | None
    norm: str
    radius: tuple[float, ...]
    bounds: tuple[float, float] | None
    lipschitz: float
    loss: str
    scale: str | None
    command: str = "hardness"

    @property
    def balls(self) -> list[Ball]:
        return [Ball(self.norm, radius, bounds=self.bounds) for radius in self.radius]


def run_sweep(
    folder: Path, settings: SweepSettings, sample: Sample, pair: tuple[Label, Label]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Does the radii that the folder still lacks. Returns results.json and each radius's arrays."""
    record = {"settings": dataclasses.asdict(settings), **environment()}
    with occupy(folder, record):
        return _sweep(folder, record, settings, sample, pair)


def _sweep(
    folder: Path,
    record: dict[str, Any],
    settings: SweepSettings,
    sample: Sample,
    pair: tuple[Label, Label],
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    started, path = time.perf_counter(), folder / EVIDENCE
    steps = read_arrays(path) if path.is_file() else {}
    stored, balls = len(steps), settings.balls
    if stored:
        print(f"Reusing {stored} of {len(balls)} radii from {folder}.", file=sys.stderr)
    if stored < len(balls):
        with progress_bar("Distances, then each radius") as report:
            ceiling_at = ceilings(sample.x, np.unique(sample.y, return_inverse=True)[1], balls)
            for index in range(stored, len(balls)):
                steps[str(index)] = {
                    **_ceiling_step(ceiling_at(index), sample),
                    **_monge_step(balls[index], settings, sample, pair),
                }
                write_arrays(path, steps)
                report(index + 1, len(balls))

    ordered = [steps[str(index)] for index in range(len(balls))]
    if stored < len(balls) or not (folder / RESULTS).is_file():
        seconds = None if stored else round(time.perf_counter() - started, 1)
        measured = _measured(ordered, settings, sample, pair)
        write_json(folder / RESULTS, {**measured, **record, "seconds": seconds})
    needed = (*_CEILING_KEYS, "radius", "exact", "monge", "examples", "settings")
    return read_json(folder / RESULTS, *needed), ordered


def _ceiling_step(found: AccuracyCeiling, sample: Sample) -> dict[str, Any]:
    return {
        "ceiling": found.accuracy,
        "attained": found.attained,
        "cross_entropy": found.cross_entropy,
        "collisions": sample.rows[found.pairs],
    }


def _monge_step(
    ball: Ball, settings: SweepSettings, sample: Sample, pair: tuple[Label, Label]
) -> dict[str, Any]:
    first, second = (np.flatnonzero(sample.y == label) for label in pair)
    both = np.concatenate([first, second])
    x, y = sample.x[both], sample.y[both] == pair[0]
    floor = loss_floor(x, y, ball, lipschitz=settings.lipschitz, loss=settings.loss)
    adversary = monge_adversary(x[y], x[~y], ball)
    matched = np.stack([first[adversary.pairs[:, 0]], second[adversary.pairs[:, 1]]], axis=1)
    return {
        "w1": floor.distance,
        "w2_squared": adversary.cost,
        "tangent": floor.tangent,
        "jensen": floor.jensen,
        "floor": floor.floor,
        "monge_pairs": sample.rows[matched],
        "monge_weights": adversary.weights,
    }


def _measured(
    steps: list[dict[str, Any]], settings: SweepSettings, sample: Sample, pair: tuple[Label, Label]
) -> dict[str, Any]:
    def columns(keys: tuple[str, ...]) -> dict[str, list[float]]:
        return {key: [float(step[key]) for step in steps] for key in keys}

    blunt = ProperLoss(settings.loss).blunt
    return {
        "radius": settings.radius,
        **columns(_CEILING_KEYS),
        "exact": len(settings.classes) == 2,
        "monge": {"classes": pair, **columns(_MONGE_KEYS), "blunt": blunt},
        "examples": {"used": len(sample.x), "available": sample.available},
    }
