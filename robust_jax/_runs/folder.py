"""Reading and writing a run folder. Every write is atomic, and nothing is unpickled."""

import contextlib
import io
import json
import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from .._data.files import note
from . import hosts

FORMAT_VERSION = 1
RUN = "run.json"
RESULTS = "results.json"
PARTS = "part-*.json"

_PARTIAL = ".partial"
_RESTORE = "Restore it from a copy, or run again in a new folder."
# What a run did before these settings existed. Any other that is absent counts as None.
_IMPLIED = {
    "overshoot": 1.0,
    "mirror": False,
    "neighbours": 10,
    "temperature": 0.2,
    "bfloat16": False,
}


def write_bytes(path: Path, data: bytes) -> None:
    hosts.on_first(lambda: _write(path, data))


def _write(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}. Fix that and run again.") from None
    finally:
        partial.unlink(missing_ok=True)


def _as_json(content: dict[str, Any]) -> bytes:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)
    return f"{text}\n".encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, _as_json(content))


def read_json(path: Path, *required: str, fix: str = _RESTORE) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
        if not newer and not all(name in content for name in required):
            raise ValueError(f"it needs the keys {', '.join(required)}")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). {fix}") from None
    if newer:
        raise ValueError(f"{path} comes from a newer robust-jax. Upgrade robust-jax to open it.")
    return content


def write_arrays(path: Path, tree: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **flatten_dict(tree, sep="/"))
    write_bytes(path, buffer.getvalue())


def read_arrays(path: Path, fix: str = _RESTORE, flat: bool = False) -> dict[str, Any]:
    data = path.read_bytes()
    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            raise ValueError("not a complete .npz file")
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            return dict(archive) if flat else unflatten_dict(dict(archive), sep="/")
    except Exception as error:  # One flipped bit can make zipfile or NumPy raise nearly anything.
        raise ValueError(f"{path} is damaged ({error}). {fix}") from None


def once(folder: Path, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Keeps a slow result in the folder, so that a repeated command need not redo it."""
    path = folder / PARTS.replace("*", name)
    if not path.is_file():
        write_json(path, {"result": work()})
    return read_json(path, "result", fix="Delete it, and that part will be done again.")["result"]


def remove(folder: Path, *patterns: str) -> None:
    hosts.on_first(lambda: _remove(folder, *patterns))


def _remove(folder: Path, *patterns: str) -> None:
    for pattern in patterns:
        for path in folder.glob(pattern):
            path.unlink()


def command(settings: Any) -> str:
    """What wrote a run folder. Training runs do not say."""
    return settings.get("command", "train") if isinstance(settings, dict) else "train"


@contextlib.contextmanager
def occupy(folder: Path, run: dict[str, Any]) -> Iterator[None]:
    """Holds `folder` for this run, unless it has another run or anything else.

    If the run then saves nothing, other settings may have the folder.
    """
    with contextlib.ExitStack() as stack:
        hosts.on_first(lambda: stack.enter_context(_occupied(folder, run)))
        if hosts.on_any(not (hosts.is_first() or _holds(folder, run))):
            raise ValueError(
                f"The hosts do not all see this run in {folder}. Give each the same command and "
                "data, with --out on a file system that they share."
            )
        yield


def _holds(folder: Path, run: dict[str, Any]) -> bool:
    try:
        return not _changes(read_json(folder / RUN, "settings"), run)
    except (OSError, ValueError):
        return False


@contextlib.contextmanager
def _occupied(folder: Path, run: dict[str, Any]) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from None
    with _locked(folder):
        _claim(folder, run)
        _remove(folder, f".*{_PARTIAL}")  # Left by a run that was killed while writing.
        try:
            yield
        finally:
            if [path.name for path in folder.iterdir()] == [RUN]:
                (folder / RUN).unlink()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when the process ends, so a killed run leaves none behind."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(
                f"Another command is working in {folder}. Wait for it, or choose another --out."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        os.close(descriptor)


def _changes(before: dict[str, Any], run: dict[str, Any]) -> list[str]:
    stored = {**_IMPLIED, **before["settings"]}
    return [
        "the data differ" if name == "data_sha256" else f"{name} is {there} there and {here} here"
        for name, here in json.loads(json.dumps(run["settings"])).items()
        if (there := stored.get(name)) != here
    ]


def _claim(folder: Path, run: dict[str, Any]) -> None:
    fix = "Choose another --out."
    if not (folder / RUN).is_file():
        if any(not path.match(f".*{_PARTIAL}") for path in folder.iterdir()):
            raise ValueError(f"{folder} is not empty and is not a run folder. {fix}")
        _write(folder / RUN, _as_json(run))
        return
    before = read_json(folder / RUN, "settings")
    if command(before["settings"]) != command(run["settings"]):
        raise ValueError(f"{folder} holds the results of {command(before['settings'])}. {fix}")
    if changes := _changes(before, run):
        raise ValueError(f"{folder} holds a run with other settings: {'; '.join(changes)}. {fix}")
    unfinished = not (folder / RESULTS).is_file()
    if unfinished and any(before.get(key) != run.get(key) for key in ("versions", "hardware")):
        note(f"{folder} was begun with other versions or hardware, which can shift its results.")
