"""Training that a later call can take up where it stopped."""

import dataclasses
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import agree
from .._core.messages import InputError
from . import hosts
from .files import read_arrays, write_arrays

_SECONDS = 15.0
_FIX = "Delete it to repeat that training, or keep it and train elsewhere."


@dataclasses.dataclass
class Trail:
    """A training so far: its `last` snapshot, each metric at each step, and earlier snapshots."""

    last: Any
    history: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    kept: dict[int, Any] = dataclasses.field(default_factory=dict)


class Checkpoint:
    """One file that holds a `Trail`.

    `options` must be equal for a training to resume, and `outputs` close, since they are computed
    and another device rounds them differently.
    """

    def __init__(
        self, path: str | os.PathLike[str], options: dict[str, Any], outputs: dict[str, Any]
    ) -> None:
        self.path, self._written = Path(path).expanduser(), time.monotonic()
        self._options = dict(_described("", options))
        self._outputs = {name: np.asarray(each, np.float32) for name, each in outputs.items()}

    def restore(self, start: Any) -> Trail | None:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name a file, such as checkpoint.npz.")
        if not self.path.is_file():
            return None
        fix = "Delete it if it is this training's checkpoint, or else use another path."
        stored = read_arrays(self.path, fix, flat=True)
        if changes := self._changes(stored):
            raise InputError(
                f"{self.path} is a checkpoint of another training: {'; '.join(changes)}. {_FIX}"
            )
        named, history = _named(start), _under("history/", stored)
        fits = all(name in stored and stored[name].shape == v.shape for name, v in named.items())
        if not fits or "loss" not in history:
            fix = _FIX if "loss" in history else "Give the checkpoint another path."
            raise InputError(f"{self.path} is not a checkpoint of this run and library. {fix}")

        def snapshot(prefix: str) -> Any:
            # NumPy stores bfloat16 as plain bytes.
            pairs = ((stored[prefix + name], like.dtype) for name, like in named.items())
            leaves = [jnp.asarray(a.view(kind) if a.dtype.kind == "V" else a) for a, kind in pairs]
            return jax.tree.unflatten(jax.tree.structure(start), leaves)

        steps = sorted({int(name.split("/")[0]) for name in _under("kept/", stored)})
        return Trail(snapshot(""), history, {step: snapshot(f"kept/{step}/") for step in steps})

    def _changes(self, stored: dict[str, np.ndarray]) -> list[str]:
        """Only what both sides record counts, so that a checkpoint outlives a new option."""
        options = json.loads(stored["options"].tobytes()) if "options" in stored else {}
        changes = [
            f"{name} differs" if "#" in here else f"{name} is {there} there and {here} here"
            for name, here in self._options.items()
            if (there := options.get(name, here)) != here
        ]
        for name, here in self._outputs.items():
            if not agree(here, stored.get(f"outputs/{name}", here), 0.02):
                changes.append(f"{name} differs")
        return changes[:5]

    def due(self) -> bool:
        return hosts.on_any(time.monotonic() - self._written >= _SECONDS)

    def save(self, trail: Trail) -> None:
        content = {
            "history": trail.history,
            "kept": {str(step): _named(snapshot) for step, snapshot in trail.kept.items()},
            "options": np.frombuffer(json.dumps(self._options).encode(), np.uint8),
            "outputs": self._outputs,
        }
        write_arrays(self.path, _named(trail.last) | content)
        self._written = time.monotonic()


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): v for path, v in leaves}


def _under(prefix: str, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): v for name, v in stored.items() if name.startswith(prefix)}


def _described(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each part of an option, as text that is the same in every process. Arrays give a hash."""
    if isinstance(value, jax.Array | np.ndarray):
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        digest = hashlib.sha256(np.ascontiguousarray(value).view(np.uint8).data).hexdigest()
        yield name, f"#{value.shape}{digest}"
    elif isinstance(value, dict):
        for part, each in value.items():
            yield from _described(f"{name}.{part}".lstrip("."), each)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield name, type(value).__name__
        fields = [f for f in dataclasses.fields(value) if f.metadata.get("recorded", True)]
        yield from _described(name, {field.name: getattr(value, field.name) for field in fields})
    elif jax.tree_util.all_leaves([value]) or not jax.tree.leaves(value):
        yield name, re.sub(r" at 0x\w+", "", str(value))
    else:
        yield name, f"{type(value).__name__} of {len(jax.tree.leaves(value))}"
        yield from _described(name, _named(value))
