"""Reading and writing files. Every write is atomic, and nothing is unpickled."""

import contextlib
import dataclasses
import io
import json
import math
import os
import urllib.parse
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from .._core.messages import InputError, note
from . import UNFINISHED, hosts

FORMAT_VERSION = 1
PARTIAL = ".partial"
PARTS = "part-*.json"  # The finished parts of an unfinished run.
_RESTORE = "Restore it from a copy, or run again in a new folder."


def write_bytes(path: Path, data: bytes) -> None:
    write_with(path, lambda file: file.write(data))


def write_with(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    """For content that is made as it is written."""
    hosts.on_first(lambda: write_here(path, fill), path.is_file)


def write_here(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        UNFINISHED.add(partial)
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}. Fix that and run again.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
        UNFINISHED.discard(partial)


def plain(value: Any) -> Any:
    """As it will read back from JSON, which has no arrays, tuples, NaN or infinity."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InputError(f"JSON cannot hold a {type(value).__name__}. Give numbers, text or arrays.")


def as_json(content: dict[str, Any]) -> bytes:
    content = {"format_version": FORMAT_VERSION, **plain(content)}
    text = json.dumps(content, indent=2, allow_nan=False)
    return f"{text}\n".encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, as_json(content))


def read_json(path: Path, *required: str, fix: str = _RESTORE) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
        if not newer and not all(name in content for name in required):
            raise InputError(f"it needs the keys {', '.join(required)}")
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {fix}") from None
    if newer:
        raise InputError(f"{path} comes from a newer robust-jax. Upgrade robust-jax to open it.")
    return content


def write_arrays(path: Path, tree: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **flatten_dict(tree, sep="/"))
    write_bytes(path, buffer.getvalue())


def read_arrays(path: Path, fix: str = _RESTORE, flat: bool = False) -> dict[str, Any]:
    data = path.read_bytes()
    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            raise InputError("not a complete .npz file")
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            return dict(archive) if flat else unflatten_dict(dict(archive), sep="/")
    except Exception as error:  # One flipped bit can make zipfile or NumPy raise nearly anything.
        raise InputError(f"{path} is damaged ({error}). {fix}") from None


def remove(folder: Path, *patterns: str) -> None:
    def gone() -> bool:
        return not any(any(folder.glob(pattern)) for pattern in patterns)

    hosts.on_first(lambda: remove_here(folder, *patterns), gone)


def remove_here(folder: Path, *patterns: str) -> None:
    for pattern in patterns:
        for path in folder.glob(pattern):
            path.unlink()


def part_path(folder: Path, name: str) -> Path:
    return folder / PARTS.replace("*", urllib.parse.quote(name, safe=" "))


def once(folder: Path, name: str, work: Callable[[], Any]) -> Any:
    path = part_path(folder, name)
    if path.is_file():
        note(f"Reusing {path.name}, which an earlier run finished.")
    else:
        write_json(path, {"result": work()})
    return read_json(path, "result", fix="Delete it, and that part will be done again.")["result"]


class Journal:
    """How far one long part has got. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._path = folder and part_path(folder, name)

    def read(self) -> dict[str, Any]:
        if not (self._path and self._path.is_file()):
            return {}
        return read_json(self._path, "result", fix="Delete it, and that part will start anew.")[
            "result"
        ]

    def write(self, state: dict[str, Any]) -> None:
        if self._path:
            write_json(self._path, {"result": state})
