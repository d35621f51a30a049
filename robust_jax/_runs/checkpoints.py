"""Training that a later command can take up where it stopped."""

import dataclasses
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from .._training.loop import History, Progress, Snapshot
from . import hosts
from .folder import read_arrays, write_arrays

PATTERN = "checkpoint-*.npz"

_SECONDS = 15.0


@dataclasses.dataclass
class Checkpoint:
    """The `loop.Journal` of one stage, kept in one file."""

    path: Path
    progress: Progress
    written: float = dataclasses.field(default_factory=time.monotonic)

    def __call__(self, done: int, total: int) -> None:
        self.progress(done, total)

    def restore(self, start: Snapshot) -> tuple[Snapshot, History] | None:
        if not self.path.is_file():
            return None
        fix = "Delete it, and the same command will repeat that stage."
        stored = read_arrays(self.path, fix, flat=True)
        named, structure = _named(start), jax.tree.structure(start)
        fits = all(name in stored and stored[name].shape == v.shape for name, v in named.items())
        if not fits or "history/loss" not in stored:
            raise ValueError(f"{self.path} is not a checkpoint of this run and library. {fix}")
        history = {n.removeprefix("history/"): v for n, v in stored.items() if n not in named}
        return jax.tree.unflatten(structure, [jnp.asarray(stored[n]) for n in named]), history

    def due(self) -> bool:
        return hosts.on_any(time.monotonic() - self.written >= _SECONDS)

    def save(self, snapshot: Snapshot, history: History) -> None:
        write_arrays(self.path, {**_named(snapshot), "history": history})
        self.written = time.monotonic()


def _named(snapshot: Snapshot) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(snapshot)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): v for path, v in leaves}
