"""A data set in memory, whatever it was read from."""

import dataclasses
import hashlib

import numpy as np

Label = int | str


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some examples with their own labels, their rising `rows`, and how many their classes have."""

    x: np.ndarray
    y: np.ndarray
    rows: np.ndarray
    available: int

    def find(self, rows: np.ndarray) -> np.ndarray:
        """The places in this sample of some rows of the split."""
        return np.searchsorted(self.rows, rows)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Float32 images (n, height, width, channels) or rows (n, columns), and class indices.

    Attributes:
        labels: The label of each class index. Empty if there are none, and then `y` is all 0.
        pixels: Whether these are images in [0, 1]. Anything else is in its own units.
        columns: The names of a table's columns, if it has any.
        rows: For shuffled data, where each training and test example stood in its file.
        joined: Whether both sets were cut from one file.
        deviations: The standard deviation of each of a table's columns, over both sets.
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

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x_train.shape[1:]

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1

    def extent(self) -> tuple[float, float]:
        both = self.x_train, self.x_test
        return float(min(x.min() for x in both)), float(max(x.max() for x in both))

    def column_names(self) -> tuple[str, ...]:
        return self.columns or tuple(f"column {i + 1}" for i in range(self.shape[0]))

    def need_labels(self, user: str) -> None:
        if not self.labels:
            raise ValueError(
                f"{user} needs labels, and {self.name} has none. Name them with --label, or give "
                "each class of images a folder."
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
        rows = self.rows and (self.rows[0], self.rows[1][:count])
        x, y = self.x_test[:count], self.y_test[:count]
        return dataclasses.replace(self, x_test=x, y_test=y, rows=rows)

    def sample(self, split: str, classes: set[Label] | None, most: int, seed: int | None) -> Sample:
        """Up to `most` examples of each class: the file's first, or with a seed a random choice."""
        x, y, rows = self._split(split)
        present = [self.labels[index] for index in np.unique(y)]
        if len(classes or present) < 2 or (classes and classes - set(present)):
            raise ValueError(
                f"The {split} examples have the labels {', '.join(map(str, present))}. "
                "--classes needs two or more of them."
            )
        order = np.argsort(rows)
        if seed is not None:
            order = order[np.random.default_rng(seed).permutation(len(y))]
        members = [order[y[order] == self.labels.index(label)] for label in classes or present]
        chosen = np.concatenate([each[:most] for each in members])
        chosen = chosen[np.argsort(rows[chosen])]
        labels = np.array(self.labels)[y[chosen]]
        return Sample(x[chosen], labels, rows[chosen], sum(map(len, members)))

    def _split(self, split: str) -> tuple[np.ndarray, ...]:
        rows = self.rows or (np.arange(len(self.x_train)), np.arange(len(self.x_test)))
        train, test = (self.x_train, self.y_train, rows[0]), (self.x_test, self.y_test, rows[1])
        if split == "all":
            # Two files' rows are numbered as if the test file followed the other.
            test = (*test[:2], rows[1] + (0 if self.joined else len(rows[0])))
            return tuple(map(np.concatenate, zip(train, test, strict=True)))
        return train if split == "train" else test

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
