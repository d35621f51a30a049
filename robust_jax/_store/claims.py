"""Giving a folder to one run, so that the same command resumes it and others are refused."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from .. import __version__
from .._core.messages import InputError, flag, note
from . import hosts
from .files import PARTIAL, as_json, plain, read_json, remove_here, write_here
from .upgrade import upgraded

RUN = "run.json"
RESULTS = "results.json"
# Counts the releases that read or split a file differently. A folder keeps the one it began with.
READING = 3

_LOCK = ".robust-jax.lock"
_CHECKSUMS = {"data_sha256": "the data differ", "weights_sha256": "the weights differ"}


def another() -> str:
    return f"another {flag('out', argument='folder')}"


def begun(folder: Path) -> dict[str, Any] | None:
    """The run.json of a run that has saved something here. Any other leaves the folder free."""
    return read(folder / RUN) if (folder / RUN).is_file() and any(_others(folder)) else None


def read(path: Path, *required: str) -> dict[str, Any]:
    """A run.json or a results.json of any release."""
    return upgraded(read_json(path, "settings", *required))


def _others(folder: Path) -> Iterator[Path]:
    finished = (path for path in folder.iterdir() if not path.match(f".*{PARTIAL}"))
    return (path for path in finished if path.name not in (RUN, _LOCK))


def stored_defaults(folder: Path, writer: str, names: Iterable[str]) -> dict[str, Any]:
    """A run's values for those of these settings that it, too, left to their defaults."""
    if (before := begun(folder)) is None or command(before["settings"]) != writer:
        return {}
    stored = before["settings"]
    return {name: stored[name] for name in names if name in before["defaults"] and name in stored}


def command(settings: dict[str, Any]) -> str:
    """What wrote a run folder. Training runs do not say."""
    return settings.get("command", "train")


@contextlib.contextmanager
def occupy(folder: Path, run: dict[str, Any]) -> Iterator[None]:
    """Holds `folder` for this run, unless it has another run or anything else.

    If the run then saves nothing, other settings may have the folder.
    """
    with contextlib.ExitStack() as stack:
        hosts.on_first(lambda: stack.enter_context(_occupied(folder, run)))
        if hosts.on_any(not (hosts.is_first() or hosts.comes_true(lambda: _holds(folder, run)))):
            raise InputError(
                f"The hosts do not all see this run in {folder}. Give each the same command and "
                "data, and a folder on a file system that they share."
            )
        yield


def _holds(folder: Path, run: dict[str, Any]) -> bool:
    try:
        return not changes(read(folder / RUN), run)
    except (OSError, ValueError):
        return False


@contextlib.contextmanager
def _occupied(folder: Path, run: dict[str, Any]) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose {another()}."
        ) from None
    with _locked(folder):
        _claim(folder, run)
        remove_here(folder, f".*{PARTIAL}")  # Left by a run that was killed while writing.
        try:
            yield
        finally:
            if not any(_others(folder)):
                (folder / RUN).unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when the process ends, so a killed run leaves none behind."""
    try:
        held = filelock.FileLock(folder / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another command is working in {folder}. Wait for it, or choose {another()}."
        ) from None
    except OSError:  # Some network file systems have no locks.
        held = contextlib.nullcontext()  # type: ignore[assignment]
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (folder / _LOCK).unlink()


def changes(before: dict[str, Any], run: dict[str, Any]) -> list[str]:
    """A setting that is newer than the folder is no change, while it is left to its default."""
    stored = before["settings"]
    return [
        _CHECKSUMS.get(name) or f"{name} is {there} there and {here} here"
        for name, here in plain(run["settings"]).items()
        if (there := stored.get(name)) != here
        and (name in stored or name not in run.get("defaults", ()))
    ]


def _claim(folder: Path, run: dict[str, Any]) -> None:
    fix = f"Choose {another()}."
    if not (folder / RUN).is_file() and any(_others(folder)):
        raise InputError(f"{folder} is not empty and is not a run folder. {fix}")
    if (folder / RUN).is_file():
        read_json(folder / RUN, "settings")  # A file of that name that is not ours must stay.
    if (before := begun(folder)) is None:
        write_here(folder / RUN, lambda file: file.write(as_json({**run, "reading": READING})))
        return
    if command(before["settings"]) != command(run["settings"]):
        raise InputError(f"{folder} holds the results of {command(before['settings'])}. {fix}")
    if found := changes(before, run):
        if (there := before.get("recipe", run.get("recipe"))) != run.get("recipe"):
            here = run.get("recipe") or "none"
            found.insert(0, f"the recipe is {there or 'none'} there and {here} here")
        raise InputError(f"{folder} holds a run with other settings: {'; '.join(found)}. {fix}")
    unfinished = not (folder / RESULTS).is_file()
    if unfinished and any(before.get(key) != run.get(key) for key in ("versions", "hardware")):
        note(f"{folder} was begun with other versions or hardware, which can shift its results.")


_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-learn", "pot")


def environment() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    devices = {"device": jax.devices()[0].device_kind, "devices": jax.device_count()}
    training = jax.config.jax_default_matmul_precision or "default"  # type: ignore[attr-defined]
    return {
        "versions": {"robust-jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {**devices, "cpu_cores": os.cpu_count()},
        "precision": {"scores": "highest", "training": training},
    }
