"""A teacher's codes, which may take long enough to be worth keeping for a resumed run."""

import numpy as np

from ..._backend.batches import FEW, in_batches, remember
from ..._core.callables import Traced, as_traced
from ..._core.threat import in_jax_floats
from ..._data.dataset import Dataset
from ..._store.files import read_arrays, write_arrays
from ..common.frame import Run
from ..common.subject import Subject


def with_its_codes(run: Run, teacher: Subject, data: Dataset) -> Traced:
    """`teacher` has been checked. The result knows its codes for the training examples."""
    model, x = as_traced(teacher.encode), in_jax_floats(data.x_train)
    if not (path := run.folder / "checkpoint-robust-teacher.npz").is_file():
        starts, codes, progress = range(0, len(x), 8 * FEW), [], run.progress("teacher: codes")
        for start in starts:
            codes.append(in_batches(model, x[start : start + starts.step]))
            progress(len(codes), len(starts))
        write_arrays(path, {"codes": np.concatenate(codes).astype(np.float32)})
    return remember(model, x, read_arrays(path, "Delete it, and it will be made again.")["codes"])
