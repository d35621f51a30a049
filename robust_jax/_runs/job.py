"""The main job: a robust encoder beside plain InfoMax, from training to the report."""

import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

from .._data.datasets import Dataset
from . import stages
from .folder import RESULTS, claim, read_json, release, write_json
from .model import ENCODERS, HEADS, describe, load, save, weights_path
from .report import write_report
from .settings import Settings, environment


def run_job(folder: Path, settings: Settings, data: Dataset) -> dict[str, Any]:
    """Does whatever the folder still lacks, and returns the content of results.json."""
    record = {"settings": dataclasses.asdict(settings), **environment()}
    model = describe(settings.encoder, data.x_train.shape[1:], data.classes)
    claim(folder, {**record, "model": model})

    started = time.perf_counter()
    stored = [name for name in ENCODERS if weights_path(folder, name).is_file()]
    if stored:
        print(f"Reusing the trained encoders in {folder}: {', '.join(stored)}.", file=sys.stderr)
    for name in stored:
        load(folder, encoder=name)  # A damaged file should stop the run now, not after training.
    try:
        for name, objective in zip(ENCODERS, (settings.objective, "infomax"), strict=True):
            if name not in stored:
                encoder = stages.fit_encoder(name, objective, settings, data)
                heads = stages.fit_heads(name, encoder.encode, HEADS, settings, data)
                save(folder, name, encoder, heads)
    finally:
        release(folder)

    if len(stored) < len(ENCODERS) or not (folder / RESULTS).is_file():
        measured = _measure(folder, settings, data)
        seconds = None if stored else round(time.perf_counter() - started, 1)
        write_json(folder / RESULTS, {**measured, **record, "seconds": seconds})
    results = read_json(folder / RESULTS, "accuracy", "information", "examples", "settings")
    write_report(folder, results)
    return results


def _measure(folder: Path, settings: Settings, data: Dataset) -> dict[str, Any]:
    """Scores the weights as they load from disk, so the figures are those of what was saved."""
    accuracy: dict[str, Any] = {name: {} for name in ENCODERS}
    information = {}
    for name in ENCODERS:
        for head in HEADS:
            model = load(folder, encoder=name, head=head)
            label = f"{name}: {head} head"
            accuracy[name][head] = stages.measure_accuracy(label, model.logits, settings, data)
        information[name] = stages.measure_information(name, model.encode, settings, data)
    examples = {"train": len(data.x_train), "test": len(data.x_test)}
    return {"accuracy": accuracy, "information": information, "examples": examples}
