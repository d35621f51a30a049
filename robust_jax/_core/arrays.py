"""Checks of the arrays that the public functions are given."""

from typing import Any

import jax
import numpy as np

from .messages import InputError


def is_concrete(*trees: Any) -> bool:
    """Whether every leaf has a value now, so that a check may raise."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def check_data(name: str, data: Any, least: int = 1) -> np.ndarray:
    """Returns a data set as a host array: numeric, finite and long enough."""
    if not isinstance(data, list | tuple) and not is_concrete(data):
        raise InputError(f"{name} is traced, but this needs its values. Call it outside jit.")
    array = np.asarray(data)
    if array.dtype.kind in "OUSc":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.ndim == 0 or len(array) < least or array.size == 0:
        raise InputError(
            f"{name} needs at least {least} examples along axis 0, but has shape {array.shape}."
        )
    finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"{name} has NaN or infinity in example {np.argmin(finite)}. Drop or repair it."
        )
    return array


def check_labels(labels: Any, count: int, least_classes: int = 2) -> np.ndarray:
    """Returns class indices, one for each of `count` examples."""
    y = np.asarray(labels)
    if y.shape != (count,) or y.dtype.kind not in "iu":
        raise InputError(
            f"labels must be integers of shape ({count},), not {y.dtype} of shape {y.shape}."
        )
    if y.min() < 0 or y.max() >= 2**31:
        raise InputError(f"labels must count from 0, but run from {y.min()} to {y.max()}.")
    if least_classes > 1 and y.min() == y.max():
        raise InputError(f"labels need at least two classes, but all are {y.min()}.")
    return y.astype(np.int32)


def agree(ours: np.ndarray, other: np.ndarray, share: float) -> bool:
    """To within this share of our largest value."""
    return ours.shape == other.shape and np.abs(ours - other).max() <= share * np.abs(ours).max()


def are_probabilities(outputs: np.ndarray) -> bool:
    return bool(outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2))


def check_logits(logits: np.ndarray, labels: np.ndarray, name: str) -> None:
    if logits.ndim != 2 or logits.shape[1] < 2 or logits.dtype.kind in "biu":
        raise InputError(
            f"{name} must return floats of shape (n, classes), not {logits.dtype} of shape "
            f"{logits.shape}. For one score v of two classes, return jnp.stack([0 * v, v], axis=1)."
        )
    if labels.max() >= logits.shape[1]:
        raise InputError(
            f"labels include {labels.max()}, but the model has {logits.shape[1]} classes."
        )


def class_indices(labels: Any, count: int) -> np.ndarray:
    """Numbers the classes that occur from 0, in order. Labels are whole numbers or text."""
    y = np.asarray(labels)
    if y.shape != (count,):
        raise InputError(f"y must have shape ({count},), one label a point, not {y.shape}.")
    if y.dtype.kind in "iuf":
        if not (np.isfinite(y) & (y == np.round(y))).all():
            raise InputError("y must hold class labels, but has fractions, NaN or infinity.")
    elif y.dtype.kind != "b" and not all(isinstance(label, str | bytes) for label in y):
        raise InputError("y must be all whole numbers or all text, with no label missing.")
    names, indices = np.unique(y, return_inverse=True)
    if len(names) < 2:
        raise InputError(f"y needs at least two classes, but all labels are {names[0]}.")
    return indices
