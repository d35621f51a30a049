"""The MATLAB files of SVHN's cropped digits."""

import io
import zlib
from pathlib import Path

import numpy as np

from ..._core.messages import InputError
from . import files

FILES = ("train_32x32.mat", "test_32x32.mat")


def read_split(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (n, 32, 32, 3) in [0, 1], and their digits. The files call 0 "10"."""
    from scipy.io.matlab import MatReadError, loadmat

    data, fix = files.read(path), f"{files.REFETCH} Take the cropped digits."
    try:
        content = loadmat(io.BytesIO(data), variable_names=("X", "y"))
        images, labels = content["X"], content["y"].ravel()
    except (MatReadError, OSError, ValueError, TypeError, LookupError, RuntimeError, zlib.error):
        raise InputError(f"{path} is not a whole MATLAB file with X and y. {fix}") from None
    if images.dtype != np.uint8 or images.shape != (32, 32, 3, len(labels)):
        raise InputError(
            f"X in {path} is {images.dtype} of shape {images.shape}, not uint8 of shape "
            f"(32, 32, 3, {len(labels)}). {fix}"
        )
    if not np.isin(labels, np.arange(11)).all():
        raise InputError(f"y in {path} holds values other than 0 to 10. {fix}")
    x = np.divide(images.transpose(3, 0, 1, 2), 255, dtype=np.float32, order="C")
    return x, labels.astype(np.int32) % 10
