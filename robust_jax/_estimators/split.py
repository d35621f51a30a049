"""Dividing examples among a critic's training, its validation and its test."""

import dataclasses

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core.arrays import check_data
from .._core.checks import check_count
from .._core.messages import InputError
from .._core.threat import Ball, check_dataset

_VALIDATION_BATCHES = 4


@dataclasses.dataclass(frozen=True)
class Split:
    """Examples in the order train, validation, test. The latter two are rows of indices."""

    order: np.ndarray
    train: int
    validation: np.ndarray
    test: np.ndarray


def with_held_out(x: np.ndarray, held_out: ArrayLike | None, ball: Ball) -> np.ndarray:
    """`x`, and then any such examples."""
    if held_out is None:
        return x
    extra = check_dataset(check_data("held_out", held_out, least=4), ball, least=4)
    if extra.shape[1:] != x.shape[1:]:
        raise InputError(f"held_out has shape {extra.shape}, unlike x's {x.shape}.")
    return np.concatenate([x, extra])


def split_examples(key: Array, count: int, batch_size: int, held_out: int = 0) -> Split:
    """Shuffles `count` examples. The last `held_out`, or else a fifth, become the test set."""
    check_count("batch_size", batch_size, least=2)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    seen = count - held_out
    order = np.concatenate([rng.permutation(seen), seen + rng.permutation(held_out)])
    test = held_out or count // 5
    size = min(batch_size, test, (count - test) // 4)
    validation = size * min(max((count - test) // 8 // size, 1), _VALIDATION_BATCHES)
    test -= test % size
    end = seen if held_out else count - test
    validating = np.arange(end - validation, end).reshape(-1, size)
    testing = np.arange(end, end + test).reshape(-1, size)
    return Split(order, end - validation, validating, testing)
