"""What a run records of the software and hardware that it ran on."""

import importlib.metadata
import os
import platform
from typing import Any

import jax

from .. import __version__

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-learn", "pot")


def environment() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    devices = {"device": jax.devices()[0].device_kind, "devices": jax.device_count()}
    training = jax.config.jax_default_matmul_precision or "default"  # type: ignore[attr-defined]
    return {
        "versions": {"robust-jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {**devices, "cpu_cores": os.cpu_count()},
        "precision": {"scores": "highest", "training": training},
    }
