"""What every function that takes a whole data set does around its work."""

from .._core.meshes import Function, off_the_mesh
from .memory import naming_the_batch
from .precision import true_float32

CALLER = 5  # The `stacklevel` of a warning from a function that `scores` wraps.


def trains(procedure: Function) -> Function:
    return off_the_mesh(naming_the_batch()(procedure))


def scores(procedure: Function) -> Function:
    return trains(true_float32()(procedure))
