"""A data set in memory, whatever it was read from."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.checks import check_choice, check_count, check_switch
from .._core.messages import InputError, flag
from .._core.pixels import Pixels
from .labels import Label, place_of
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

    Past 2²⁸ values, 8-bit images stay bytes. `x_train` and `x_test` then give floats when they
    are indexed or passed to `np.asarray`, and the training functions take them as they are.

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
        schema: How a table was read: its `label`, `features`, `left_out`, `categories`,
            `immutable`, `fills`, `shifts`, `separator`, `decimal` and `header`.
        source: The arguments that load it again, from any folder.
        caveats: Sentences on whatever could make a figure on this data mislead.
        white: What the images were divided by.
        resized: The side that they were resized to, or a published model's way of framing them.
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
    caveats: tuple[str, ...] = ()
    white: float | None = None
    resized: Any = None
    _copies: bool = False  # Whether equal examples are copies, and not chance or protocol.
    _cut: int | None = None  # Where the validation examples start.
    _all_tests: Any = None  # The whole test set, once `x_test` is something else.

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

    @property
    def fixed(self) -> tuple[bool, ...] | None:
        """For each column, whether it is categorical or immutable. None if none is."""
        return self.schema.fixed if self.schema else None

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
        x, y, cut = self.x_train, self.y_train, len(self.x_train) * 5 // 6
        last = (cut + len(x)) // 2
        # Copies stand side by side, and must stay on one side.
        changes = (k for k in range(cut, last) if not self.caveats or (x[k] != x[k - 1]).any())
        cut = next(changes, cut)
        cut = self._cut or cut
        x_train, x_test, y_train, y_test = x[:cut], x[cut:], y[:cut], y[cut:]
        rows = self.rows and (self.rows[0][:cut], self.rows[0][cut:])
        return dataclasses.replace(
            self._changing_tests(),
            x_train=x_train,
            y_train=y_train,
            x_test=x_test,
            y_test=y_test,
            rows=rows,
            _cut=None,
        )

    def first_tests(self, count: int) -> "Dataset":
        """The same, with only the first `count` test examples."""
        check_count("count", count)
        rows = self.rows and (self.rows[0], self.rows[1][:count])
        x, y = self.x_test[:count], self.y_test[:count]
        return dataclasses.replace(self._changing_tests(), x_test=x, y_test=y, rows=rows)

    def _changing_tests(self) -> "Dataset":
        tests = self.x_test if self._all_tests is None else self._all_tests
        return dataclasses.replace(self, _all_tests=tests)

    def sample(
        self,
        split: str = "all",
        classes: Iterable[Label] | None = None,
        most: int | None = None,
        seed: int | None = None,
        *,
        shares: bool = False,
    ) -> Sample:
        """Some examples of each class, in the file's order, as `x` and their own labels `y`.

        Args:
            split: "train", "test" or "all".
            classes: Two or more labels, or their text. By default all.
            most: The most examples of each class. By default all.
            seed: Draws them at random. By default they are the first.
            shares: Whether to cut every class in the proportion that `most` cuts the largest, so
                that a figure on the sample speaks of the data. Unless this is a named set, whose
                order is mixed already, they are then drawn at random.
        """
        self.need_labels("A sample")
        check_choice("split", split, ("train", "test", "all"))
        if most is not None:
            check_count("most", most)
        xs, y, rows = self._split(split)
        classes = None if classes is None else self.find_labels(classes)
        present = [self.labels[index] for index in np.unique(y)]
        if len(classes or present) < 2 or (classes and classes - set(present)):
            raise InputError(
                f"The {split} examples have the labels {', '.join(map(str, present))}. "
                f"{flag('classes')} needs two or more of them."
            )
        order = np.argsort(rows)
        if seed is not None or (check_switch("shares", shares) and self.rows is not None):
            order = order[np.random.default_rng(seed or 0).permutation(len(y))]
        members = [order[y[order] == self.labels.index(label)] for label in classes or present]
        largest = max(map(len, members))
        counts = [
            max(round(len(m) * most / largest), 1) if most and shares else most for m in members
        ]
        chosen = np.concatenate([each[:count] for each, count in zip(members, counts, strict=True)])
        chosen = chosen[np.argsort(rows[chosen])]
        x, first = np.empty((len(chosen), *self.shape), xs[0].dtype), chosen < len(xs[0])
        x[first], x[~first] = xs[0][chosen[first]], xs[-1][chosen[~first] - len(xs[0])]
        labels = np.array(self.labels)[y[chosen]]
        return Sample(x, labels, rows[chosen], sum(map(len, members)))

    def class_sizes(self, split: str, classes: Iterable[Label] | None) -> np.ndarray:
        counts = np.bincount(self._split(split)[1], minlength=self.classes)
        return counts[[classes is None or label in classes for label in self.labels]]

    def find_labels(self, classes: Iterable[Label]) -> set[Label] | None:
        words = [*map(str, classes)]
        if [word.lower() for word in words] == ["all"]:
            return None
        known = {str(label): label for label in self.labels}
        # A word that is no label may be several with commas between.
        parts = [p for word in words for p in ([word] if word in known else word.split(",")) if p]
        places = {part: place_of(part, self.labels) for part in parts}
        chosen = {part if at is None else self.labels[at] for part, at in places.items()}
        if len(chosen) < 2:
            raise InputError(
                f"{flag('classes')} takes two or more different labels, such as 3 7, or all, "
                f"not {' '.join(words)!r}."
            )
        return chosen

    def _split(self, split: str) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Its one or two sets of inputs, and the class and the row of each example."""
        rows = self.rows or (np.arange(len(self.x_train)), np.arange(len(self.x_test)))
        if split == "train":
            return [self.x_train], self.y_train, rows[0]
        if split == "test":
            return [self.x_test], self.y_test, rows[1]
        # Two files' rows are numbered as if the test file followed the other.
        numbers = np.concatenate([rows[0], rows[1] + (0 if self.joined else len(rows[0]))])
        return [self.x_train, self.x_test], np.concatenate([self.y_train, self.y_test]), numbers

    def checksum(self) -> str:
        """The SHA-256 of the four arrays."""
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            for block in array.blocks() if isinstance(array, Pixels) else [array]:
                digest.update(np.ascontiguousarray(block).data)
        return digest.hexdigest()
