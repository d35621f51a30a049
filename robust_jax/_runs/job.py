"""The main job: a robust encoder beside plain InfoMax, from training to the report."""

import functools
import time
from pathlib import Path
from typing import Any

from .._data.dataset import Dataset
from .._data.files import note
from .._training.loop import Collapse, TrainingError
from . import attacked, checkpoints, stages
from .folder import PARTS, RESULTS, occupy, once, read_json, remove, write_json
from .model import ENCODERS, HEADS, describe, load, save, weights_path
from .report import write_report
from .settings import Settings, environment


def run_job(
    folder: Path, settings: Settings, data: Dataset, source: dict[str, Any]
) -> dict[str, Any]:
    """Does whatever the folder still lacks, and returns the content of results.json."""
    record = {"settings": settings.record(), **environment()}
    with occupy(folder, {**record, "model": describe(settings, data), "source": source}):
        started = time.perf_counter()
        stored = [name for name in ENCODERS if weights_path(folder, name).is_file()]
        if resumed := bool(stored or any(folder.glob(checkpoints.PATTERN))):
            note(f"Taking up the run in {folder} where it stopped.")
        for name in stored:
            load(folder, encoder=name)  # A damaged file should stop the run now, not later.
        for name, objective in zip(ENCODERS, (settings.objective, "infomax"), strict=True):
            if name not in stored:
                remove(folder, RESULTS, PARTS)  # They would describe weights that are gone.
                _train(folder, name, objective, settings, data)
            remove(folder, f"checkpoint-{name}-*.npz")

        if not (folder / RESULTS).is_file():
            measured = _measure(folder, settings, data)
            seconds = None if resumed else round(time.perf_counter() - started, 1)
            write_json(folder / RESULTS, {**measured, **record, "seconds": seconds})
        remove(folder, PARTS)
        results = read_json(folder / RESULTS, "accuracy", "information", "examples", "settings")
        model = load(folder)
        logits, y = (model.logits, data.y_test) if data.labels else (None, None)
        shown = attacked.find(
            stages.key(settings, 4), model.encode, logits, data.x_test, y, model.ball
        )
        section = attacked.section(folder, shown, data, data.labels, f"{settings.radius:.4g}")
        write_report(folder, results, section)
    return results


def _train(folder: Path, name: str, objective: str, settings: Settings, data: Dataset) -> None:
    stem, heads = folder / f"checkpoint-{name}", HEADS if data.labels else ()
    try:
        encoder = stages.fit_encoder(name, objective, settings, data, stem)
        fitted = stages.fit_heads(name, encoder.encode, heads, settings, data, stem)
    except Collapse:
        remove(folder, f"{stem.name}-*.npz")  # Of no use, and it would keep other settings out.
        raise
    except TrainingError as error:
        kept = max(folder.glob(f"{stem.name}-*.npz"), key=lambda p: p.stat().st_mtime, default=None)
        where = f" The last good checkpoint is {kept}." if kept else ""
        raise TrainingError(f"{error}{where}") from None
    save(folder, name, encoder, fitted)


def _measure(folder: Path, settings: Settings, data: Dataset) -> dict[str, Any]:
    """Scores the weights as they load from disk, so the figures are those of what was saved."""
    accuracy: dict[str, Any] = {}
    information = {}
    for name in ENCODERS:
        for head in HEADS if data.labels else ():
            logits, label = load(folder, encoder=name, head=head).logits, f"{name}: {head} head"
            work = functools.partial(stages.measure_accuracy, label, logits, settings, data)
            accuracy.setdefault(name, {})[head] = once(folder, f"{name}-{head}", work)
        encode = load(folder, encoder=name).encode
        work = functools.partial(stages.measure_information, name, encode, settings, data)
        information[name] = once(folder, name, work)
    examples = {"train": len(data.x_train), "test": len(data.x_test)}
    return {"accuracy": accuracy, "information": information, "examples": examples}
