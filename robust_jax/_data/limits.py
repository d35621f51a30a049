"""How much data the commands take. They hold it in memory: as float32, or large images as bytes."""

import math

from .._core.messages import InputError, flag

MOST_VALUES = 2**30
MOST_PER_EXAMPLE = 2**18
MOST_CLASSES = 1000


def check_size(
    place: object,
    shape: tuple[int, ...],
    resizable: bool = False,
    as_bytes: bool = False,
    framed: bool = False,
) -> None:
    """Images that are `framed` have the size that a model asks for, which is not limited."""
    each = math.prod(shape[1:])
    smaller = f"shrink the images with {flag('size')}, or " if resizable else ""
    if each > MOST_PER_EXAMPLE and not framed:
        raise InputError(
            f"An example of {place} has {each:,} values, and the limit is {MOST_PER_EXAMPLE:,}. "
            f"To fit, {smaller}keep fewer features."
        )
    if shape[0] * each > (most := 4 * MOST_VALUES if as_bytes else MOST_VALUES):
        raise InputError(
            f"{place} has about {shape[0] * each:,} values, and the limit is {most:,} "
            f"(4 GiB in memory). To fit, {smaller}keep fewer examples."
        )
