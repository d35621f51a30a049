"""Whether a model's outputs are logits, and which of the data's classes each stands for."""

import dataclasses
import math
import re
from pathlib import Path

import jax
import numpy as np
from scipy.stats import binom

from ..._backend.batches import FEW, in_batches
from ..._core.callables import Traced
from ..._core.messages import InputError
from ..._data.dataset import Dataset, Label
from ..._data.labels import as_label, place_of
from ..._pretrained.model import Pretrained
from .subject import Subject


def gives_logits(subject: Subject, encode: Traced, data: Dataset, order: str | None) -> bool:
    """For a model that came as one function, which may be an encoder or a classifier."""
    if order:
        return True
    x, y = data.x_test[: 4 * FEW], data.y_test[: 4 * FEW]
    shape = jax.eval_shape(encode, x[:2]).shape
    count = math.prod(shape[1:]) if len(shape) <= 2 else 0
    numbered = all(isinstance(label, int) and 0 <= label < count for label in data.labels)
    if count == data.classes or numbered:
        places = np.arange(count) if count == data.classes else np.array(data.labels)
        if count == data.classes and _orders_differ(data):
            return subject.foreign  # Then it is asked which order it has.
        right = (in_batches(encode, x).argmax(axis=1) == places[y]).sum()
        if binom.sf(right - 1, len(y), np.bincount(y).max() / len(y)) < 1e-3:
            return True
    if subject.foreign and (count == data.classes or (count, data.classes) == (1, 2)):
        raise InputError(
            f"{subject.name} has {count} output{'s' * (count > 1)} for {data.classes} classes, so "
            "it may be a classifier. If so, use --logits numeric. If not, use --logits none."
        )
    return False


def _orders_differ(data: Dataset) -> bool:
    """We count class folders 1, 2, 10, and torchvision 1, 10, 2."""
    path = Path((data.source or {}).get("data", ""))
    folders = not data.is_table and path.is_absolute() and path.is_dir()
    return folders and _in_order(data, "numeric") != _in_order(data, "alphabetical")


def _in_order(data: Dataset, order: str) -> tuple[Label, ...]:
    if order == "alphabetical":
        return tuple(sorted(data.labels, key=str))
    return tuple(sorted(data.labels, key=lambda label: _by_number(str(label))))


def _by_number(text: str) -> list[tuple[int, str]]:
    """class2 comes before class10."""
    if isinstance(whole := as_label(text), int):
        return [(whole, "")]
    parts = re.findall(r"\d+|\D+", text)
    return [(int(part), "") if part.isdecimal() else (0, part) for part in parts]


def labels_of(subject: Subject, count: int, data: Dataset, order: str | None) -> tuple[Label, ...]:
    """The label of each of `count` logits. None if a published classifier is for another task."""
    labels = subject.labels
    if isinstance(subject.encode, Pretrained):
        if all(place_of(label, labels) is not None for label in data.labels):
            return labels
        if count != data.classes or (labels and data.labels != (*range(count),) and not order):
            return ()
        labels = ()
    if not labels and count == data.classes:
        if not (order or subject.earlier) and _orders_differ(data):
            first = ", ".join(map(str, _in_order(data, "numeric")[:3]))
            second = ", ".join(map(str, _in_order(data, "alphabetical")[:3]))
            raise InputError(
                f"{subject.name} does not name its classes, and the folders of {data.name} sort in "
                f"two ways. Use --logits numeric for {first} and so on, or --logits alphabetical "
                f"for {second}, as torchvision's ImageFolder has them."
            )
        labels = _in_order(data, order) if order else data.labels
    labels = labels or (*range(count),)
    unknown = [label for label in data.labels if place_of(label, labels) is None]
    if unknown or len(labels) != count:
        raise InputError(
            f"{subject.name} has {count} logits, taken to mean {', '.join(map(str, labels[:12]))}, "
            f"but {data.name} has the labels {', '.join(map(str, (unknown or data.labels)[:12]))}. "
            "Use matching data, or return each logit's label in an attribute named labels."
        )
    return labels


def in_its_classes(subject: Subject, data: Dataset) -> Dataset:
    """The data with each label numbered as the model's logits are."""
    index = np.array([place_of(label, subject.labels) for label in data.labels], np.int32)
    return dataclasses.replace(
        data, y_train=index[data.y_train], y_test=index[data.y_test], labels=subject.labels
    )
