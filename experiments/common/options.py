"""The flags that every experiment has."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import robust_jax as rj


@dataclasses.dataclass(frozen=True)
class Options:
    preset: Literal["smoke", "cpu", "paper"] = "cpu"
    """smoke only checks that the code runs. paper differs from cpu only where networks train."""
    out: Path | None = None
    """The folder for the results, by default runs/NAME[-DATA]-PRESET."""

    @contextlib.contextmanager
    def open(self, name: str, recipe: Any = None, **settings: Any) -> "Iterator[rj.Run]":
        data = recipe.data.name if recipe else settings.get("data")
        words = [name, *([slug(data)] if data else []), self.preset]
        settings = {"command": name, "preset": self.preset, **settings}
        with rj.open_run(self.out or Path("runs", "-".join(words)), settings, recipe=recipe) as run:
            yield run
        print(f"\nThe results, tables and figures are in {run.folder}")


def slug(name: str) -> str:
    stem = re.sub(r"\.(csv|tsv|txt|npy|npz|py)(\.gz)?\b", "", name, flags=re.IGNORECASE)
    return re.sub(r"[^\w-]+", "-", stem).strip("-")[:60] or "data"


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise rj.InputError(f"--seed must be at least 0 and below 2**32, not {seed}.")
