"""The hardness job: the ceiling, the Monge adversary and the loss floors at each radius."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.checks import check_count, check_number, check_seed
from ..._core.messages import note
from ..._core.threat import Ball
from ..._data import attacker
from ..._data.dataset import Dataset, Label, Sample
from ..._data.labels import as_label
from ..._hardness import ceiling, survey
from ..._hardness.ceiling import AccuracyCeiling
from ..._hardness.floors import loss_floor
from ..._hardness.losses import ProperLoss
from ..._store.claims import RESULTS
from ..._store.files import read_arrays, remove, write_arrays
from ..._transport import simplex
from ..._transport.monge import monge_adversary
from ..common import frame
from ..common.frame import Run
from .report import report

_EVIDENCE = "evidence.npz"
_LARGEST_CLASS, _MOST_EXAMPLES = 2500, 10_000
_CEILING_KEYS = ("ceiling", "attained", "cross_entropy")
_MONGE_KEYS = ("w1", "w2_squared", "tangent", "jensen", "floor")

Settings = dict[str, Any]


def folder_for(out: Path | None, data: str, classes: tuple[str, ...], norm: str) -> Path:
    words = {word for each in classes for word in each.split(",") if word}
    chosen = sorted(words, key=lambda word: (type(as_label(word)) is str, as_label(word)))
    which = "all" if [word.lower() for word in chosen] == ["all"] else "-".join(chosen)
    return frame.folder_for(out, "hardness", data, which, norm)


def hardness(data: Dataset, folder: Path, *, classes: tuple[str, ...], **given: Any) -> None:
    """Does the radii that the folder still lacks. The arguments are the command's flags."""
    check_number("--lipschitz", given["lipschitz"])
    if given["seed"] is not None:
        check_seed("--seed", given["seed"])
    data.need_labels("hardness")
    chosen = data.find_labels(classes)
    defaults: Settings = {n: None for n in ("per_class", "split", "radius") if given[n] is None}
    sizes = data.class_sizes(given["split"] or "train", chosen)
    # Published figures take the first so many of each class of a named set, whose classes are even.
    balanced = sizes.max(initial=0) <= 1.25 * sizes.min(initial=2**31)
    even = data.rows is None and given["per_class"] and balanced
    defaults["sampling"] = "first" if even else "shares"
    flags = given | frame.with_stored(folder, "hardness", defaults)
    split = flags["split"] or ("all" if data.joined else "train")
    sizes = data.class_sizes(split, chosen)
    if (most := flags["per_class"]) is None:
        share = int(sizes.max(initial=1) * _MOST_EXAMPLES // max(sizes.sum(), 1))
        most = max(min(_LARGEST_CLASS, share), 1)
    check_count("--per-class", most)
    sample = data.sample(split, chosen, most, flags["seed"], shares=flags["sampling"] == "shares")

    radii = attacker.Radii(tuple(flags["radius"] or ()), data.is_table and flags["norm"] == "linf")
    if given["radius"] is not None:
        radii = attacker.parse_radii(given["radius"])
        attacker.refuse_a_slip(flags["norm"], radii.values, data)
    bounds = attacker.parse_bounds(flags["bounds"], data)
    if (scale := attacker.scale_of(radii, data, flags["norm"])) == "sd":
        units, bounds = np.array(data.deviations), None
        sample = dataclasses.replace(sample, x=sample.x / np.where(units > 0, units, 1))
    fixed = data.fixed
    free = sample.x[:, ~np.array(fixed)] if fixed and not all(fixed) else sample.x
    labels, counts = np.unique(sample.y, return_counts=True)
    smaller = "Lower --per-class, or name fewer --classes."
    ceiling.check_size(counts, smaller)
    pair = survey.closest_classes(sample.x, sample.y)
    n, m = (int((sample.y == label).sum()) for label in pair)
    simplex.check_size(n, m, smaller)
    settings = {"data": data.name, "data_sha256": data.checksum(), "classes": labels.tolist()}
    settings |= flags | {"split": split, "per_class": int(counts.max()), "bounds": bounds}
    settings["radius"] = radii.values or survey.default_radii(free, sample.y, flags["norm"])
    settings |= {"scale": scale, "command": "hardness", "immutable": attacker.immutable(data)}
    least = min(filter(None, settings["radius"]), default=0) * (scale == "own")
    caveats = attacker.caveats(data, Ball(flags["norm"], least, bounds=None, fixed=fixed))
    del data

    with frame.claimed(folder, settings, defaults=sorted(defaults)) as run:
        steps = _sweep(run, sample, pair, fixed)
        keys = (*_CEILING_KEYS, "radius", "exact", "monge", "examples")
        results = frame.concluded(
            run, caveats, lambda: _measured(steps, settings, sample, pair), *keys
        )
        page = report(results, steps, sample)
        page.write(folder)
    page.show(folder)


def _sweep(run: Run, sample: Sample, pair: tuple[Label, Label], fixed: Any) -> list[dict[str, Any]]:
    """Each radius's arrays."""
    path, settings = run.folder / _EVIDENCE, run.settings
    norm, bounds = settings["norm"], settings["bounds"]
    balls = [Ball(norm, radius, bounds=bounds, fixed=fixed) for radius in settings["radius"]]
    steps = read_arrays(path) if path.is_file() else {}
    if stored := len(steps):
        note(f"Reusing {stored} of {len(balls)} radii from {run.folder}.")
    if stored < len(balls):
        remove(run.folder, RESULTS)
        bar = run.progress("Distances, then each radius")
        ceiling_at = ceiling.ceilings(sample.x, np.unique_inverse(sample.y).inverse_indices, balls)
        for index in range(stored, len(balls)):
            step = _ceiling_step(ceiling_at(index), sample)
            steps[str(index)] = step | _monge_step(balls[index], settings, sample, pair)
            write_arrays(path, steps)
            bar(index + 1, len(balls))
    return [steps[str(index)] for index in range(len(balls))]


def _ceiling_step(found: AccuracyCeiling, sample: Sample) -> dict[str, Any]:
    return {
        "ceiling": found.accuracy,
        "attained": found.attained,
        "cross_entropy": found.cross_entropy,
        "collisions": sample.rows[found.pairs],
    }


def _monge_step(
    ball: Ball, settings: Settings, sample: Sample, pair: tuple[Label, Label]
) -> dict[str, Any]:
    first, second = (np.flatnonzero(sample.y == label) for label in pair)
    both = np.concatenate([first, second])
    x, y = sample.x[both], sample.y[both] == pair[0]
    floor = loss_floor(x, y, ball, lipschitz=settings["lipschitz"], loss=settings["loss"])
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
    steps: list[dict[str, Any]], settings: Settings, sample: Sample, pair: tuple[Label, Label]
) -> dict[str, Any]:
    def columns(keys: tuple[str, ...]) -> dict[str, list[float]]:
        return {key: [float(step[key]) for step in steps] for key in keys}

    blunt = ProperLoss(settings["loss"]).blunt
    return {
        "radius": settings["radius"],
        **columns(_CEILING_KEYS),
        "exact": len(settings["classes"]) == 2,
        "monge": {"classes": pair, **columns(_MONGE_KEYS), "blunt": blunt},
        "examples": {"used": len(sample.x), "available": sample.available},
    }
