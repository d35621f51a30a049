"""A trained model's codes and predictions for new data."""

import os
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np
from scipy.special import softmax

from .._attacks import breaking
from .._backend.batches import FEW, full_batches, in_batches
from .._backend.devices import true_float32
from .._certificates.accuracy import certified_accuracy
from .._certificates.settling import IN_COMMANDS
from .._certificates.smoothing import smoothed_accuracy
from .._core.arrays import check_data
from .._core.callables import as_traced
from .._core.checks import check_seed
from .._core.messages import Bar, InputError
from .._core.threat import scaled
from .._data import new
from .._data.schema import TableOptions
from .._models.description import RAW, weights_path
from .._models.load import Model, load, read_run
from .._models.smoothed import Smoothed
from .._reports import wording
from .._reports.tables import as_csv
from .._store.files import write_with
from .common.frame import slug
from .use import refuse_used

_FORMATS = ".csv", ".npz", ".npy"
_BLOCK = 2**18  # Cells that are turned into text at a time.
_FARTHEST = 8  # Times the run's radius.

Columns = dict[str, np.ndarray]


@true_float32()
def encode(
    run_folder: Path,
    data: str,
    data_dir: Path | None,
    out: Path | None,
    options: TableOptions,
    id: tuple[str, ...] | None,
    breaking_radius: bool,
    proof: bool,
    branches: int | None,
    seed: int | None,
    **which: Any,
) -> None:
    out = (out or Path(f"{slug(Path(data).resolve().name)}-codes.csv")).expanduser()
    if (suffix := out.suffix.lower()) not in _FORMATS:
        raise InputError(f"--out must end in {', '.join(_FORMATS)}, unlike {out.name}.")
    refuse_used(out)
    model, run = load(run_folder, **which), read_run(run_folder.expanduser())
    if (breaking_radius or proof or id) and suffix == ".npy":
        raise InputError("An .npy file holds the codes alone. Choose a .csv or .npz --out.")
    if (breaking_radius or proof) and not model.labels:
        raise InputError(f"{run_folder} has no head. Leave out --breaking-radius and --proof.")
    if branches is not None and (model.smoothed or not proof):
        raise InputError("--branches is for the --proof of a model without noise. Leave it out.")
    if model.smoothed and breaking_radius:
        raise InputError("A smoothed model has no --breaking-radius. --proof gives a floor on it.")
    if seed is not None:
        check_seed("--seed", seed)
    parts, files, ids = new.read(data, data_dir, options, _wanted(model, run), id)

    def outputs(function: Any) -> np.ndarray:
        found = np.concatenate([in_batches(as_traced(function), x) for x in parts])
        return check_data("The model's output", found.astype(np.float32))

    found = {"files": np.array(files)} if files else {}
    if model.smoothed:
        found |= _votes(model.smoothed, model.labels, parts, seed, proof)
    elif model.labels:
        logits = outputs(model.logits)
        found["labels"] = np.array(model.labels)[logits.argmax(axis=1)]
        found |= {"probabilities": softmax(logits, axis=1), "logits": logits}
    if (proof or breaking_radius) and not model.smoothed:
        x, y = np.concatenate([*map(np.asarray, parts)]), logits.argmax(axis=1)
        if proof:
            found["proved"] = _proved(model, x, y, _branches(run["settings"], branches))
        if breaking_radius:
            found["breaking_radius"] = _radii(model, run["settings"]["radius"], x, y)
    found["codes"] = outputs(model.encode)

    arrays: Any = found | ({"ids": np.column_stack([*ids.values()])} if ids else {})
    if suffix == ".csv":
        write_with(out, lambda file: _write_csv(file, ids, found, model.labels))
    elif suffix == ".npz":
        write_with(out, lambda file: np.savez(file, **arrays))
    else:
        write_with(out, lambda file: np.save(file, found["codes"]))
    labelled = " and labels" if model.labels and suffix != ".npy" else ""
    count = len(found["codes"])
    print(f"The codes{labelled} of {count:,} example{'s' * (count > 1)} are in {out}")
    if model.smoothed:
        _tell_votes(found)
    elif proof:
        _tell_proofs(found["proved"], run["settings"], run_folder, which["encoder"])
    if breaking_radius:
        most = wording.radius(run["settings"], _FARTHEST * np.max(run["settings"]["radius"]))
        print(f"A breaking radius of inf means that no attack was found up to {most}.")


def _tell_proofs(proved: np.ndarray, settings: dict[str, Any], folder: Path, encoder: str) -> None:
    print(f"The labels of {proved.sum():,} are proved to hold within the run's radius.")
    if (
        2 * proved.sum() < len(proved)
        and encoder != RAW
        and settings.get("objective") != "certified"
    ):
        linear = ", or --encoder raw" * weights_path(folder.expanduser(), RAW).is_file()
        print(f"For more, train with --objective certified{linear}.")


def _wanted(model: Model, run: dict[str, Any]) -> new.Wanted:
    stored, inputs = run["model"], model._inputs
    resized = bool(run["source"].get("size") or stored.get("resized"))
    scale = bool(stored["pixels"]), stored.get("white")
    return new.Wanted(inputs.shape, *scale, resized, inputs.schema, inputs.framing)


def _branches(settings: dict[str, Any], given: int | None) -> int:
    usual = IN_COMMANDS if settings.get("narrowing") else 0
    return next(count for count in (given, settings.get("branches"), usual) if count is not None)


def _proved(model: Model, x: np.ndarray, y: np.ndarray, branches: int) -> np.ndarray:
    with Bar("proofs") as bar:
        found = certified_accuracy(model.logits, x, y, model.ball, branches=branches, progress=bar)
    return found.proved


def _votes(
    model: Smoothed, labels: tuple[Any, ...], parts: Any, seed: int | None, proof: bool
) -> Columns:
    """Each batch has noise of its own, and the proofs have other noise than chose the labels."""
    secret = jax.numpy.frombuffer(os.urandom(8), np.uint32)
    key = jax.random.wrap_key_data(secret) if seed is None else jax.random.key(seed)
    x, votes = np.concatenate([*map(np.asarray, parts)]), []
    batches = full_batches(len(x), min(len(x), FEW))
    with Bar("votes") as bar:
        for number, rows in enumerate(batches, 1):
            votes.append(jax.device_get(model.outputs(jax.random.fold_in(key, number), x[rows])))
            bar(number, len(batches))
    logits, classes = (np.concatenate([v[n] for v in votes])[: len(x)] for n in ("logits", "class"))
    found = {"labels": np.array(labels)[logits.argmax(axis=1)], "abstains": classes < 0}
    found |= {"probabilities": softmax(logits, axis=1), "logits": logits}
    if proof:
        with Bar("proofs") as bar:
            examples = jax.random.fold_in(key, 0), model.base, x, logits.argmax(axis=1)
            radius = smoothed_accuracy(*examples, sigma=model.sigma, progress=bar).radius
        found["proved_radius"] = np.float32(radius)  # type: ignore[assignment]
    return found


def _tell_votes(found: Columns) -> None:
    print(
        f"The labels are the smoothed model's. It abstains on {found['abstains'].sum():,}, where "
        "the vote is too close to trust. The codes have no noise, and no proof."
    )
    if "proved_radius" in found:
        print("Each label holds within its proved_radius in L2, with 99.9% confidence.")


def _radii(model: Model, unit: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """In the units of the run's radius, which may count each column's standard deviations."""
    if not (largest := np.max(model.ball.radius)):
        raise InputError("The run's radius is 0, so it sets no scale for --breaking-radius.")
    with Bar("breaking radius") as bar:
        ball = scaled(model.ball, _FARTHEST)
        found = breaking.breaking_radius(jax.random.key(0), model.logits, x, y, ball, progress=bar)
    return np.float32(found.radius * np.max(unit) / largest)  # type: ignore[return-value]


def _write_csv(file: IO[bytes], ids: Columns, found: Columns, labels: tuple[Any, ...]) -> None:
    codes = found["codes"].reshape(len(found["codes"]), -1)
    names = {
        "files": ["file"],
        "labels": ["label"],
        "abstains": ["abstains"],
        "probabilities": [f"probability_{label}" for label in labels],
        "breaking_radius": ["breaking_radius"],
        "proved": ["proved"],
        "proved_radius": ["proved_radius"],
        "codes": [f"code_{i}" for i in range(codes.shape[1])],
    }
    keys = [key for key in names if key in found]
    header = [name for key in keys for name in names[key]]
    # The data's own column must not be taken for one of ours.
    rows = [[*(f"data_{name}" if name in header else name for name in ids), *header]]
    columns = [*ids.values(), *(codes if key == "codes" else found[key] for key in keys)]
    size = max(_BLOCK // len(header), 1)
    for start in range(0, len(codes), size):
        rows += np.column_stack(
            [each[start : start + size].astype(str) for each in columns]
        ).tolist()
        file.write(as_csv(rows).encode(errors="surrogateescape"))
        rows = []
