"""The user's cache of downloads and compiled programs."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_MOST_BYTES = 2**31


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "robust-jax", name).expanduser()


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has set it up or it cannot be written."""
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError, RuntimeError):  # The latter: there is no home folder.
        folder = cache_folder("compiled")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            least = os.environ.get("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", 0.1)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least))
            prune(folder)
            warnings.showwarning = _dropping_damaged(folder, warnings.showwarning)


def prune(folder: Path) -> None:
    """Deletes the programs that were used longest ago, since JAX's own cache only grows."""
    entries = [(path.stat(), path) for path in folder.iterdir()]
    kept = 0
    for about, path in sorted(entries, key=lambda e: -max(e[0].st_atime, e[0].st_mtime)):
        kept += about.st_size
        if kept > _MOST_BYTES:
            path.unlink(missing_ok=True)


def _dropping_damaged(folder: Path, show: Callable[..., None]) -> Callable[..., None]:
    """JAX never replaces an entry that a killed process cut short. It warns of it on every run."""

    def handle(message: Any, *details: Any, **more: Any) -> None:
        found = re.match(
            r"Error reading persistent compilation cache entry for '(\w+)'", str(message)
        )
        if not found:
            return show(message, *details, **more)
        for path in folder.glob(f"{found[1]}-*"):
            path.unlink(missing_ok=True)

    return handle
