"""What every function that takes a whole data set does around its work."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax

from .._core.meshes import Function, off_the_mesh
from .._core.messages import InputError, flag, note
from .devices import true_float32

CALLER = 5  # The `stacklevel` of a warning from a function that `scores` wraps.


def trains(procedure: Function) -> Function:
    return off_the_mesh(naming_the_batch()(procedure))


def scores(procedure: Function) -> Function:
    return trains(true_float32()(procedure))


Result = TypeVar("Result")


def _exhausted(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()


@contextlib.contextmanager
def naming_the_batch() -> Iterator[None]:
    """For work whose result depends on its batch size, which therefore must not shrink unasked."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, InputError) or not _exhausted(error):
            raise
        raise InputError(
            f"The device ran out of memory. Lower {flag('batch_size')}, use a smaller model or "
            f"inputs, or stop whatever else uses the device. ({str(error).splitlines()[0]})"
        ) from None


def fitting(work: Callable[[int], Result], size: int) -> tuple[Result, int]:
    """`work(size)`, halving the size until it fits, and the size that did."""
    while True:
        try:
            return work(size), size
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            # Hosts must all make the same calls.
            if not _exhausted(error) or size == 1 or jax.process_count() > 1:
                raise
        size //= 2
        note(f"The device ran out of memory, so batches shrink to {size}.")
