"""The user's cache of downloads and compiled programs."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import platformdirs

_MOST_BYTES = 2**31


def cache_folder(name: str) -> Path:
    return platformdirs.user_cache_path("robust-jax", appauthor=False) / name


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has set it up or it cannot be written."""
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError, RuntimeError):  # The latter: there is no home folder.
        folder = cache_folder("compiled")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            least = os.environ.get("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", 0.1)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least))
            warnings.showwarning = _dropping_damaged(folder, warnings.showwarning)


def _dropping_damaged(folder: Path, show: Callable[..., None]) -> Callable[..., None]:
    """JAX never mends an entry that a killed process cut short, or left without its time."""

    def handle(message: Any, *details: Any, **more: Any) -> None:
        found = re.match(r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message))
        if not found:
            return show(message, *details, **more)
        for path in folder.glob("*-cache"):
            dated = path.with_name(path.name.removesuffix("cache") + "atime").exists()
            if path.name.startswith(f"{found[1]}-") or not dated:
                path.unlink(missing_ok=True)

    return handle
