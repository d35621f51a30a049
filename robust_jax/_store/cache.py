"""The user's cache of downloads and compiled programs."""

import contextlib
import os
from pathlib import Path

import jax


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
