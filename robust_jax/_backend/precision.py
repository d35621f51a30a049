"""Keeping a figure the same on every device, whatever that device's own precision is."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """By default a GPU rounds the operands of a product to 10 bits, and a TPU to 7."""
    with contextlib.ExitStack() as stack:
        if jax.default_backend() != "cpu" or jax.config.jax_default_matmul_precision:  # type: ignore[attr-defined]
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


@contextlib.contextmanager
def true_float64() -> Iterator[None]:
    """A TPU imitates float64 with two float32 numbers, which breaks ties, so it uses the host."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if jax.default_backend() == "tpu":
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield
