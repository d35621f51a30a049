"""The finished parts of an unfinished run."""

import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._core.messages import note
from .files import read_json, write_json

PARTS = "part-*.json"


def part_path(folder: Path, name: str) -> Path:
    return folder / PARTS.replace("*", urllib.parse.quote(name, safe=" "))


def once(folder: Path, name: str, work: Callable[[], Any]) -> Any:
    path = part_path(folder, name)
    if path.is_file():
        note(f"Reusing {path.name}, which an earlier run finished.")
    else:
        write_json(path, {"result": work()})
    return read_json(path, "result", fix="Delete it, and that part will be done again.")["result"]
