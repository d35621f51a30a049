"""Reading and writing a run folder. Every write is atomic, and nothing is unpickled."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

FORMAT_VERSION = 1
RUN = "run.json"
RESULTS = "results.json"

_PARTIAL = ".partial"


def write_bytes(path: Path, data: bytes) -> None:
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


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def read_json(path: Path, *required: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
        if not newer and not all(name in content for name in required):
            raise ValueError(f"it needs the keys {', '.join(required)}")
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, error) from None
    if newer:
        raise ValueError(f"{path} comes from a newer robust-jax. Upgrade robust-jax to open it.")
    return content


def write_arrays(path: Path, tree: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **flatten_dict(tree, sep="/"))
    write_bytes(path, buffer.getvalue())


def read_arrays(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            raise ValueError("not a complete .npz file")
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            return unflatten_dict(dict(archive), sep="/")
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{path} is damaged ({error}). Restore it from a copy, or run again in a new folder."
    )


def command(settings: Any) -> str:
    """What wrote a run folder. Training runs do not say."""
    return settings.get("command", "train") if isinstance(settings, dict) else "train"


def claim(folder: Path, run: dict[str, Any]) -> None:
    """Makes `folder` this run's, unless it holds another run or anything else."""
    fix = "Choose another --out."
    if (folder / RUN).is_file():
        stored = read_json(folder / RUN, "settings")["settings"]
        if command(stored) != command(run["settings"]):
            raise ValueError(f"{folder} holds the results of {command(stored)}. {fix}")
        changes = [
            f"{name} is {stored.get(name)} there and {value} here"
            for name, value in json.loads(json.dumps(run["settings"])).items()
            if stored.get(name) != value
        ]
        if changes:
            listed = "; ".join(changes)
            raise ValueError(f"{folder} holds a run with other settings: {listed}. {fix}")
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot make the folder {folder}: {error.strerror}. {fix}") from None
    if any(path.suffix != _PARTIAL for path in folder.iterdir()):
        raise ValueError(f"{folder} is not empty and is not a run folder. {fix}")
    write_json(folder / RUN, run)


def release(folder: Path) -> None:
    """Lets other settings have a folder in which the run has saved nothing."""
    if [path.name for path in folder.iterdir()] == [RUN]:
        (folder / RUN).unlink()
