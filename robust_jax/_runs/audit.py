"""The audit job: a model's information, features, saliency and accuracy under attack."""

import dataclasses
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .._callables import Encode, as_traced, in_batches
from .._data.dataset import Dataset
from .._estimators.features import feature_vulnerability
from .._estimators.saliency import information_saliency, loss_saliency
from .._hardness import ceiling
from .._threat import rows
from . import attacked, stages
from .audit_report import write_report
from .folder import (
    PARTS,
    RESULTS,
    occupy,
    once,
    read_arrays,
    read_json,
    remove,
    write_arrays,
    write_json,
)
from .progress import progress_bar
from .settings import Settings, environment
from .subject import Subject, in_its_classes

EVIDENCE = "evidence.npz"

_OUTPUTS = "outputs.npz"
_RECORDED = "data validate data_sha256 seed norm scale bounds head_steps critic_steps pgd_steps"
_FEATURE_EXAMPLES, _SALIENCY_EXAMPLES = 2000, 128
_VALUES_AT_ONCE = 2**17  # Features times the values in an example. It bounds the critics' memory.


def run_audit(
    folder: Path,
    subject: Subject,
    settings: Settings,
    radii: tuple[float, ...],
    features: int,
    data: Dataset,
) -> dict[str, Any]:
    """Does whatever the folder still lacks, and returns the content of results.json."""
    chosen = {"command": "audit", "model": subject.name, "radius": radii, "features": features}
    chosen |= {"examples": len(data.x_test), "main_radius": settings.radius}
    chosen |= {name: getattr(settings, name) for name in _RECORDED.split()}
    record = {"settings": chosen, **environment()}
    with occupy(folder, record):
        started, resumed = time.perf_counter(), (folder / _OUTPUTS).is_file()
        outputs = _check_same_weights(folder, subject, data)

        def part(name: str, work: Any, *arguments: Any) -> dict[str, Any]:
            def done() -> dict[str, Any]:
                result = work(*arguments)
                # Saved with the first result, so that an audit that fails at once leaves nothing.
                write_arrays(folder / _OUTPUTS, outputs)
                return result

            return once(folder, name, done)

        if not (folder / RESULTS).is_file():
            steps = [
                part(f"radius-{k}", _at_radius, subject, settings.at(radius), data)
                for k, radius in enumerate(radii)
            ]
            measured = {
                "radius": radii,
                **{name: [step[name] for step in steps] for name in steps[0]},
                "features": part("features", _weakest_features, subject, settings, features, data),
                "examples": {"train": len(data.x_train), "test": len(data.x_test)},
            }
            seconds = None if resumed else round(time.perf_counter() - started, 1)
            write_json(folder / RESULTS, {**measured, **record, "seconds": seconds})
        remove(folder, PARTS)
        if not (folder / EVIDENCE).is_file():
            write_arrays(folder / EVIDENCE, _evidence(subject, settings, data))
        results = read_json(folder / RESULTS, "radius", "information", "features", "examples")
        evidence = read_arrays(folder / EVIDENCE, "Delete it, and it will be made again.")
        write_report(folder, results, evidence, data, subject.labels or data.labels)
    return results


def _check_same_weights(folder: Path, subject: Subject, data: Dataset) -> dict[str, np.ndarray]:
    """A model of the same name may since have been retrained."""
    functions = {"codes": subject.encode, "logits": subject.logits}
    outputs = {
        name: in_batches(as_traced(function), data.x_test[:32]).astype(np.float32)
        for name, function in functions.items()
        if function
    }
    if (folder / _OUTPUTS).is_file():
        stored = read_arrays(folder / _OUTPUTS)
        same = stored.keys() == outputs.keys() and all(
            now.shape == stored[name].shape
            and np.abs(now - stored[name]).max() <= 1e-4 * np.abs(now).max()
            for name, now in outputs.items()
        )
        if not same:
            raise ValueError(
                f"{folder} holds an audit of other weights: {subject.name} now gives different "
                "outputs. Choose another --out."
            )
    return outputs


def _probe(subject: Subject, settings: Settings, data: Dataset, label: str) -> Encode:
    return stages.fit_heads(label, subject.encode, ["mlp"], settings, data)["mlp"].logits


def _at_radius(subject: Subject, settings: Settings, data: Dataset) -> dict[str, Any]:
    label = f"radius {settings.radius:.4g}"
    found: dict[str, Any] = {}
    # The tables mark masked gradients themselves.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found["information"] = stages.measure_information(label, subject.encode, settings, data)
        if not data.labels:
            return found
        probe = _probe(subject, settings, data, label)
        found["probe"] = stages.measure_accuracy(f"{label}: probe", probe, settings, data)
        if subject.logits:
            own = in_its_classes(subject, data)
            found["model"] = stages.measure_accuracy(
                f"{label}: model", subject.logits, settings, own
            )
    found["ceiling"] = _ceiling(settings, data)
    return found


def _ceiling(settings: Settings, data: Dataset) -> float | None:
    """For the very examples that were scored, or None if they are too many."""
    counts = np.unique_counts(data.y_test).counts
    try:
        ceiling.check_size(counts, "")
    except ValueError:
        return None
    if len(counts) < 2:
        return 1.0
    return ceiling.accuracy_ceiling(data.x_test, data.y_test, settings.ball).accuracy


def _some_features(encode: Encode, index: Array, x: Array) -> Array:
    return rows(encode(x))[:, index]


def _weakest_features(
    subject: Subject, settings: Settings, most: int, data: Dataset
) -> dict[str, Any]:
    x = data.x_train[:_FEATURE_EXAMPLES]
    codes = in_batches(as_traced(subject.encode), x[:256]).reshape(len(x[:256]), -1)
    spread = codes.std(axis=0, dtype=np.float64)
    index = np.sort(np.argsort(-spread, kind="stable")[:most])
    groups = np.array_split(index, min(-(-len(index) * x[0].size // _VALUES_AT_ONCE), len(index)))
    found = []
    for group in groups:
        with progress_bar(f"features {group[0]} to {group[-1]}") as progress:
            result = feature_vulnerability(
                stages.key(settings, 5),
                Partial(_some_features, subject.encode, group),
                x,
                settings.ball,
                steps=max(settings.critic_steps // 2, 1),
                batch_size=64,
                progress=progress,
            )
        found.append(dataclasses.asdict(result))
    names = "clean", "attacked_frozen", "drop"
    nats = {name: np.concatenate([each[name] for each in found]) for name in names}
    order = np.argsort(-nats["drop"], kind="stable")
    ranked = {name: values[order].tolist() for name, values in {"index": index, **nats}.items()}
    return {**ranked, "cap": found[0]["cap"], "total": codes.shape[1]}


def _evidence(subject: Subject, settings: Settings, data: Dataset) -> dict[str, Any]:
    """What the report draws: attacked examples, and input gradients."""
    key, logits, x = stages.key(settings, 4), subject.logits, data.x_test[:_SALIENCY_EXAMPLES]
    if logits:
        data = in_its_classes(subject, data)
    elif data.labels:
        logits = _probe(subject, settings, data, "saliency")
    y = data.y_test[: len(x)] if logits else None
    train, steps = data.x_train[:_FEATURE_EXAMPLES], settings.critic_steps
    maps = {"information": information_saliency(key, subject.encode, train, x, steps)}
    if logits and y is not None:
        maps["loss"] = loss_saliency(logits, x, y)
    # A column's gradient is per unit, and the attacker's reach in it may differ.
    reach = np.asarray(settings.units or 1, np.float32)
    shown = attacked.find(key, subject.encode, logits, x, y, settings.ball)
    saliency = jax.tree.map(lambda each: np.nan_to_num(each * reach), maps)
    return {**vars(shown), "saliency": saliency}
