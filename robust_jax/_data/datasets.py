"""The built-in data sets, and the attack that each is usually tested with."""

import dataclasses
import hashlib
import sys
from pathlib import Path

import numpy as np

from .._checks import check_choice
from . import cifar, files, idx, svhn, usps


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set's files, the attack that Zhu et al. (2020, D.1) use on it, and how to train."""

    files: tuple[str, ...]
    radius: float
    step_fraction: float  # PGD's step, as a fraction of the radius.
    pgd_steps: int = 10
    overshoot: float = 1.0  # The radius that the cpu preset trains at, over the radius tested.
    mirror: bool = False
    budget: dict[str, float] = dataclasses.field(default_factory=dict)  # Replaces the cpu preset's.
    system_folder: Path | None = None


SOURCES = {
    "cifar10": Source(cifar.FILES, 8 / 255, 0.01 * 255 / 8, pgd_steps=7, mirror=True),
    "digits": Source((), 0.1, 0.25),
    "fashion-mnist": Source(
        idx.FILES,
        0.1,
        0.2,
        overshoot=1.3,
        budget={"steps": 12_000, "head_steps": 1500},
        system_folder=Path("/usr/share/datasets/fashion-mnist"),
    ),
    "mnist": Source(idx.FILES, 0.3, 1 / 3, overshoot=1.15),
    "svhn": Source(svhn.FILES, 4 / 255, 0.005 * 255 / 4),
    "usps": Source(usps.FILES, 0.1, 0.25),
}

_DIGITS_TEST = 360
_LEAST_EXAMPLES = 32


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some images of one split, their rising `rows` in it, and how many their classes have."""

    x: np.ndarray
    y: np.ndarray
    rows: np.ndarray
    available: int

    def find(self, rows: np.ndarray) -> np.ndarray:
        """The places in this sample of some rows of the split."""
        return np.searchsorted(self.rows, rows)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Images of shape (n, height, width, channels) in [0, 1], and class indices."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    @property
    def classes(self) -> int:
        return int(max(self.y_train.max(), self.y_test.max())) + 1

    def for_validation(self) -> "Dataset":
        """Puts the last sixth of the training set in place of the test set."""
        cut = len(self.x_train) * 5 // 6
        x, y = self.x_train, self.y_train
        return Dataset(x[:cut], y[:cut], x[cut:], y[cut:])

    def sample(self, split: str, classes: set[int] | None, most: int, seed: int | None) -> Sample:
        """Up to `most` images of each class: the first, or with a seed a random choice."""
        x, y = (self.x_train, self.y_train) if split == "train" else (self.x_test, self.y_test)
        present = set(y.tolist())
        classes = classes or present
        if len(classes) < 2 or classes - present:
            raise ValueError(
                f"The {split} images have the labels {', '.join(map(str, sorted(present)))}. "
                "--classes needs two or more of them."
            )
        order = (
            np.arange(len(y)) if seed is None else np.random.default_rng(seed).permutation(len(y))
        )
        members = [order[y[order] == label] for label in classes]
        rows = np.sort(np.concatenate([each[:most] for each in members]))
        return Sample(x[rows], y[rows], rows, sum(map(len, members)))

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def load_dataset(name: str, folder: Path | None = None) -> Dataset:
    check_choice("--data", name, SOURCES)
    if name != "digits":
        return _from_files(name, folder or SOURCES[name].system_folder)
    if folder is not None:
        raise ValueError(
            "The digits are built in, so --data-dir would be ignored. Leave it out, or say which "
            "files it holds with --data, such as --data mnist."
        )
    from sklearn.datasets import load_digits

    digits = load_digits()
    x, y = (digits.images[..., None] / 16).astype(np.float32), digits.target.astype(np.int32)
    return Dataset(x[:-_DIGITS_TEST], y[:-_DIGITS_TEST], x[-_DIGITS_TEST:], y[-_DIGITS_TEST:])


def _from_files(name: str, folder: Path | None) -> Dataset:
    folder = folder and folder.expanduser()
    if folder and name == "cifar10" and (folder / cifar.FOLDER).is_dir():
        folder /= cifar.FOLDER
    found = {file: folder and files.find(folder, file) for file in SOURCES[name].files}
    paths = [path for path in found.values() if path]
    if len(paths) < len(found):
        missing = ", ".join(file for file, path in found.items() if not path)
        where = f" in {folder}" if folder else ""
        where += ", which is not a folder" if folder and not folder.is_dir() else ""
        debian = SOURCES[name].system_folder
        package = f", or install Debian's dataset-{name} and leave it out" if debian else ""
        version = " binary version's" if name == "cifar10" else ""
        raise ValueError(
            f"Cannot find the {name} files {missing}{where}. Pass the folder that holds the"
            f"{version} official files, gzipped or not, as --data-dir{package}."
        )
    if name == "usps":
        data = Dataset(*usps.read_split(paths[0]), *usps.read_split(paths[1]))
    elif name == "svhn":
        data = Dataset(*svhn.read_split(paths[0]), *svhn.read_split(paths[1]))
    elif name == "cifar10":
        more = [path for file in cifar.MORE_FILES if (path := files.find(paths[0].parent, file))]
        data = Dataset(*cifar.read_split([paths[0], *more]), *cifar.read_split(paths[1:]))
        if len(more) < len(cifar.MORE_FILES):
            print(
                f"{folder} has {1 + len(more)} of CIFAR-10's 5 training batches, so only "
                f"{len(data.x_train):,} training images are used.",
                file=sys.stderr,
            )
    else:
        data = Dataset(*idx.read_split(*paths[:2]), *idx.read_split(*paths[2:]))
    train, test = data.x_train.shape, data.x_test.shape
    if train[1:] != test[1:] or min(train[1:3]) < 8 or min(train[0], test[0]) < _LEAST_EXAMPLES:
        raise ValueError(
            f"The training and test images in {folder} have shapes {train} and {test}. Each needs "
            f"{_LEAST_EXAMPLES} or more images, of one size and at least 8×8."
        )
    return data
