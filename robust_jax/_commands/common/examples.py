"""The data as the models of a command take it, and without the examples that they trained on."""

import contextlib
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.framing import Framing
from ..._core.messages import InputError, note
from ..._data import seen
from ..._data.dataset import Dataset
from ..._data.datasets import load_like, needs_resizing
from ..._data.examples import Size
from ..._data.named.sources import SOURCES
from ..._data.schema import Schema
from ..._data.seen import Seen
from ..._store import claims
from .subject import Subject, framed

Flags = dict[str, Any]


def load(
    flags: Flags, validate: bool, folder: Path | None, subjects: list[Subject]
) -> tuple[Dataset, list[Subject]]:
    """`flags` name the data. A `folder` that an earlier release began gets it as it did then."""
    begun = claims.begun(folder) if folder else None
    reading, like = begun["reading"] if begun else claims.READING, _schema(subjects)
    flags = flags | {"size": _size(flags, subjects, reading), "shift": not subjects}
    data = None
    if reading < claims.READING:
        data = load_like(like, reading=reading, **flags)
    known = []
    for subject in subjects:
        records = subject.seen
        if subject.folder and not (subject.folder / seen.FILE).is_file():
            records, same = _recovered(subject, flags, like)
            data = data or same
        known.append(dataclasses.replace(subject, seen=records, earlier=reading < claims.READING))
    data = data or load_like(like, reading=reading, **flags)
    known = [framed(subject, data) for subject in known]
    trained = [subject for subject in known if subject.seen]
    # What an earlier release finished stays as it was.
    if not trained or (folder and reading < claims.READING and (folder / claims.RESULTS).is_file()):
        return data.for_validation() if validate else data, known
    whose = " or ".join(subject.name for subject in trained)
    records = tuple(record for subject in trained for record in subject.seen)
    places = [subject.run["source"]["data"] for subject in trained if subject.run]
    own_file = (data.source or {})["data"] in places
    return seen.unseen(data, records, whose, validate, own_file), known


def _schema(subjects: list[Subject]) -> Schema | None:
    """That of any trained model, which all must then share."""
    schemas = [Schema.of_model(each.run["model"]) if each.run else None for each in subjects]
    if (like := next(filter(None, schemas), None)) is None:
        return None
    for other in schemas:
        fills = other and any(other.fills.get(name) != like.fills[name] for name in like.gaps)
        if fills or like.shifts != (other.shifts if other else {}):
            raise InputError(
                "These models shift or fill in columns differently. Audit each on its own."
            )
    return like


def _size(flags: Flags, subjects: list[Subject], reading: int) -> Size:
    side, framings = flags["size"], {subject.framing for subject in subjects if subject.framing}
    if reading == claims.READING and len(framings) == 1:
        return framings.pop()
    if any(subject.published for subject in subjects):
        # Such a model enlarges images itself, so that the attacker moves the user's own pixels.
        least = side or min((min(each.sides) for each in framings), default=0)
        resized = least and needs_resizing(flags["data"], flags["test_data"], least)
        if resized and not side and reading == claims.READING:
            raise InputError(
                "These models crop and resize photographs differently, and a comparison needs the "
                "same pixels. Audit each on its own, or give --size."
            )
        return side if resized else None
    runs = (subject.run for subject in subjects if subject.run)
    if side is None and Path(flags["data"]).expanduser().is_dir():
        side = next((run["model"].get("resized") for run in runs), None)
    return side


def _recovered(
    subject: Subject, flags: Flags, like: Schema | None
) -> tuple[tuple[Seen, ...], Dataset | None]:
    """What a run of an earlier release was trained on, and the data if the flags name just that.

    Such a folder has only its data's checksum, so the data must be read again as it was then.
    """
    folder: Any = subject.folder
    run = claims.read(folder / claims.RUN, "model")
    if run["settings"]["data"] is None:
        return (), None  # It was saved without its data.
    stored = run["source"]
    plain = flags | {"size": None if isinstance(flags["size"], Framing) else flags["size"]}
    usual = dict.fromkeys(("data_dir", "test_data", "size", "label")) | {"shift": False}
    own = Schema.of_model(run["model"])
    tries = [plain, usual | stored, plain | {"test_data": None}]
    if flags["test_data"]:
        tries.append(plain | {"data": flags["test_data"], "test_data": None})
    for tried in tries:
        with contextlib.suppress(InputError, OSError), contextlib.redirect_stderr(io.StringIO()):
            data = load_like(like if tried is plain else own, reading=run["reading"], **tried)
            if (used := _as_trained(data, run, folder)) is not None:
                return (Seen.of_data(used),), data if tried is plain else None
    own_tests = Path(stored.get("test_data") or "")
    other = flags["test_data"] and Path(flags["test_data"]).expanduser().absolute() != own_tests
    if other:
        note(
            f"{subject.name} is too old to list its training examples. --test-data must have none."
        )
    if other or flags["data"] in SOURCES or stored["data"] in SOURCES or not subject.run:
        return (), None
    raise InputError(
        f"{subject.name} was trained on {stored['data']}, which has changed or moved, and its "
        "folder is too old to say which examples those were. Pass that data as it was with --data, "
        "or examples that the run has never seen as --test-data."
    )


def _as_trained(data: Dataset, run: dict[str, Any], folder: Path) -> Dataset | None:
    """The data as the run had it, or None if it is other data."""
    settings, model = run["settings"], run["model"]
    used = data.for_validation() if settings.get("validate") else data
    if checksum := settings.get("data_sha256"):
        scored = used.first_tests(settings.get("examples") or len(used.x_test))
        return used if scored.checksum() == checksum else None
    # rj.save kept no checksum. An encoder's own scaling has its training examples' mean.
    if mean := model.get("scaling", {}).get("mean"):
        for each in (data, data.for_validation()):
            own = np.asarray(each.x_train[:10_000]).reshape(-1, data.shape[-1]).mean(0, np.float64)
            if own.shape == np.shape(mean) and np.allclose(own, mean, rtol=1e-9, atol=1e-12):
                return each
        return None
    if data.name != settings["data"]:
        return None
    path = Path((data.source or {})["data"])
    files = [path, *path.rglob("*")] if path.is_absolute() else []
    saved = (folder / claims.RUN).stat().st_mtime
    return data if all(file.stat().st_mtime <= saved for file in files) else None
