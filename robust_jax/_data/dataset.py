"""A data set in memory, whatever it was read from."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._checks import check_choice, check_count
from .._messages import InputError, flag
from .labels import Label, as_label
from .schema import Schema


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some examples with their own labels, their rising `rows`, and how many their classes have."""

    x: np.ndarray
    y: np.ndarray
    rows: np.ndarray
    available: int

    @property
    def commonest(self) -> float:
        """The share of the largest class."""
        return float(np.unique_counts(self.y).counts.max() / len(self.y))

    def find(self, rows: np.ndarray) -> np.ndarray:
        """The places in this sample of some rows of the split."""
        return np.searchsorted(self.rows, rows)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Float32 images (n, height, width, channels) or rows (n, columns), and class indices.

    Attributes:
        x_train: The training inputs.
        y_train: Their class indices.
        x_test: The test inputs.
        y_test: Their class indices.
        name: A named set's name, or the file's.
        labels: The label of each class index. Empty if there are none, and then `y` is all 0.
        pixels: Whether these are images in [0, 1]. Anything else is in its own units.
        columns: The names of a table's columns, if it has any.
        rows: For shuffled data, where each training and test example stood in its file.
        joined: Whether both sets were cut from one file.
        deviations: The standard deviation of each of a table's columns, over both sets.
        schema: How a CSV file was read: its `separator`, `decimal`, `header`, `label`, `features`
            and `left_out`.
        source: The arguments that load it again, from any folder.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    name: str
    labels: tuple[Label, ...]
    pixels: bool = True
    columns: tuple[str, ...] = ()
    rows: tuple[np.ndarray, np.ndarray] | None = None
    joined: bool = False
    deviations: tuple[float, ...] = ()
    schema: Schema | None = None
    source: dict[str, Any] | None = None

    def __repr__(self) -> str:
        sizes = f"{len(self.x_train)} + {len(self.x_test)} examples of shape {self.shape}"
        return f"<Dataset {self.name}: {sizes}, {self.classes} classes>"

    @property
    def classes(self) -> int:
        """How many there are: 0 without labels."""
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one example."""
        return self.x_train.shape[1:]

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1

    def extent(self) -> tuple[float, float]:
        """The least and the greatest value."""
        both = self.x_train, self.x_test
        return float(min(x.min() for x in both)), float(max(x.max() for x in both))

    def column_names(self) -> tuple[str, ...]:
        return self.columns or tuple(f"column {i + 1}" for i in range(self.shape[0]))

    def need_labels(self, user: str) -> None:
        """Raises an `InputError` that names `user`, if there are none."""
        if not self.labels:
            raise InputError(
                f"{user} needs labels, and {self.name} has none. Name them with {flag('label')}, "
                "or give each class of images a folder."
            )

    def for_validation(self) -> "Dataset":
        """Puts the last sixth of the training set in place of the test set."""
        cut = [len(self.x_train) * 5 // 6]
        (x_train, x_test), (y_train, y_test) = (
            np.split(each, cut) for each in (self.x_train, self.y_train)
        )
        rows = self.rows and (self.rows[0][: cut[0]], self.rows[0][cut[0] :])
        return dataclasses.replace(
            self, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, rows=rows
        )

    def first_tests(self, count: int) -> "Dataset":
        """The same, with only the first `count` test examples."""
        check_count("count", count)
        rows = self.rows and (self.rows[0], self.rows[1][:count])
        x, y = self.x_test[:count], self.y_test[:count]
        return dataclasses.replace(self, x_test=x, y_test=y, rows=rows)

    def sample(
        self,
        split: str = "all",
        classes: Iterable[Label] | None = None,
        most: int | None = None,
        seed: int | None = None,
    ) -> Sample:
        """Some examples of each class, in the file's order, as `x` and their own labels `y`.

        Args:
            split: "train", "test" or "all".
            classes: Two or more labels, or their text. By default all.
            most: The most examples of each class. By default all.
            seed: Draws them at random. By default they are the first.
        """
        self.need_labels("A sample")
        check_choice("split", split, ("train", "test", "all"))
        if most is not None:
            check_count("most", most)
        x, y, rows = self._split(split)
        classes = None if classes is None else self.find_labels(classes)
        present = [self.labels[index] for index in np.unique(y)]
        if len(classes or present) < 2 or (classes and classes - set(present)):
            raise InputError(
                f"The {split} examples have the labels {', '.join(map(str, present))}. "
                f"{flag('classes')} needs two or more of them."
            )
        order = np.argsort(rows)
        if seed is not None:
            order = order[np.random.default_rng(seed).permutation(len(y))]
        members = [order[y[order] == self.labels.index(label)] for label in classes or present]
        chosen = np.concatenate([each[:most] for each in members])
        chosen = chosen[np.argsort(rows[chosen])]
        labels = np.array(self.labels)[y[chosen]]
        return Sample(x[chosen], labels, rows[chosen], sum(map(len, members)))

    def find_labels(self, classes: Iterable[Label]) -> set[Label] | None:
        words = [*map(str, classes)]
        if [word.lower() for word in words] == ["all"]:
            return None
        known = {str(label): label for label in self.labels}
        # A word that is no label may be several with commas between.
        parts = [p for word in words for p in ([word] if word in known else word.split(",")) if p]
        chosen = {known.get(str(as_label(part)), part) for part in parts}
        if len(chosen) < 2:
            raise InputError(
                f"{flag('classes')} takes two or more different labels, such as 3 7, or all, "
                f"not {' '.join(words)!r}."
            )
        return chosen

    def _split(self, split: str) -> tuple[np.ndarray, ...]:
        rows = self.rows or (np.arange(len(self.x_train)), np.arange(len(self.x_test)))
        train, test = (self.x_train, self.y_train, rows[0]), (self.x_test, self.y_test, rows[1])
        if split == "all":
            # Two files' rows are numbered as if the test file followed the other.
            test = (*test[:2], rows[1] + (0 if self.joined else len(rows[0])))
            return tuple(map(np.concatenate, zip(train, test, strict=True)))
        return train if split == "train" else test

    def checksum(self) -> str:
        """The SHA-256 of the four arrays."""
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
