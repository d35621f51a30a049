"""Options for XLA's compiler. They come and go, so each is tried before it is used."""

import functools
from typing import Any

import jax
import jax.numpy as jnp


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(jnp.negative).lower(0.0).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def known(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _is_known(name, value)}


def quick() -> dict[str, Any]:
    """On a CPU these cut compiling by up to two thirds, and a program may run a sixth slower."""
    options = known(xla_cpu_use_fusion_emitters=False, xla_cpu_parallel_codegen_split_count=1)
    if jax.config.read("jax_disable_most_optimizations"):
        return options
    return options | known(xla_backend_optimization_level=1)
