"""Giving a folder to one run, so that the same command resumes it and others are refused."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._messages import InputError, flag, note
from . import hosts
from .files import PARTIAL, as_json, plain, read_json, remove_here, write_here

RUN = "run.json"
RESULTS = "results.json"
# Counts the releases that read or split a file differently. A folder keeps the one it began with.
READING = 3

# What a run did before these settings existed. Any other that is absent counts as None.
_IMPLIED = {
    "overshoot": 1.0,
    "mirror": False,
    "augment": False,
    "steady": False,
    "clean_critic": False,
    "neighbours": 10,
    "temperature": 0.2,
    "bfloat16": False,
    "effort": "thorough",
    "sampling": "first",
}
_CHECKSUMS = {"data_sha256": "the data differ", "weights_sha256": "the weights differ"}


def another() -> str:
    return f"another {flag('out', argument='folder')}"


def begun(folder: Path) -> dict[str, Any] | None:
    """The run.json of a run that has saved something here. Any other leaves the folder free."""
    if (folder / RUN).is_file() and any(_others(folder)):
        return read_json(folder / RUN, "settings")
    return None


def _others(folder: Path) -> Iterator[Path]:
    return (p for p in folder.iterdir() if p.name != RUN and not p.match(f".*{PARTIAL}"))


def stored_defaults(folder: Path, writer: str, names: Iterable[str]) -> dict[str, Any]:
    """A run's values for those of these settings that it, too, left to their defaults."""
    if (before := begun(folder)) is None or command(before["settings"]) != writer:
        return {}
    stored = {**_IMPLIED, **before["settings"]}
    defaults = before.get("defaults", stored)  # The earliest folders do not say.
    defaults = {*defaults, *(_IMPLIED.keys() - before["settings"].keys())}
    return {name: stored[name] for name in names if name in defaults and name in stored}


def reading(run: dict[str, Any] | None) -> int:
    """The `READING` of a run.json, or the present one if there is none."""
    return run.get("reading", 2 if "precision" in run else 1) if run else READING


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
        if hosts.on_any(not (hosts.is_first() or hosts.comes_true(lambda: _holds(folder, run)))):
            raise InputError(
                f"The hosts do not all see this run in {folder}. Give each the same command and "
                "data, and a folder on a file system that they share."
            )
        yield


def _holds(folder: Path, run: dict[str, Any]) -> bool:
    try:
        return not changes(read_json(folder / RUN, "settings"), run)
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
            raise InputError(
                f"Another command is working in {folder}. Wait for it, or choose {another()}."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        os.close(descriptor)


def changes(before: dict[str, Any], run: dict[str, Any]) -> list[str]:
    stored = {**_IMPLIED, **before["settings"]}
    return [
        _CHECKSUMS.get(name) or f"{name} is {there} there and {here} here"
        for name, here in plain(run["settings"]).items()
        if (there := stored.get(name)) != here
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
            found.insert(
                0, f"the recipe is {there or 'none'} there and {run.get('recipe') or 'none'} here"
            )
        raise InputError(f"{folder} holds a run with other settings: {'; '.join(found)}. {fix}")
    unfinished = not (folder / RESULTS).is_file()
    if unfinished and any(before.get(key) != run.get(key) for key in ("versions", "hardware")):
        note(f"{folder} was begun with other versions or hardware, which can shift its results.")
