"""What the experiments share: options, the output folder and a simple classifier."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import robust_jax as rj
from robust_jax._cli.common import DataOptions, parse_classes, slug
from robust_jax._data.dataset import Dataset, Label
from robust_jax._runs.figures import save_figure
from robust_jax._runs.folder import RESULTS, occupy, once, write_json
from robust_jax._runs.settings import environment

Classes = tuple[np.ndarray, np.ndarray]

_LEAST_PER_CLASS, _MOST_PER_CLASS = 8, 300


@dataclasses.dataclass
class Output:
    folder: Path
    results: dict[str, Any] = dataclasses.field(default_factory=dict)
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)

    def once(self, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        return once(self.folder, name, work)


@dataclasses.dataclass(frozen=True)
class Options:
    preset: Literal["smoke", "cpu", "paper"] = "cpu"
    """smoke only checks that the code runs. paper differs from cpu only where networks train."""
    out: Path | None = None
    """The folder for results.json and the figures, by default runs/NAME[-DATA]-PRESET."""

    @contextlib.contextmanager
    def output(self, name: str, **settings: Any) -> Iterator[Output]:
        """Claims the folder before the work, and writes what the work leaves in the `Output`."""
        default = "-".join(
            [name, *([slug(settings["data"])] if "data" in settings else []), self.preset]
        )
        folder = (self.out or Path("runs", default)).expanduser()
        record = {"settings": {"command": name, "preset": self.preset, **settings}, **environment()}
        with occupy(folder, record):
            yield (output := Output(folder))
            write_json(folder / RESULTS, {**output.results, **record})
        for file, figure in output.figures.items():
            save_figure(figure, folder / file)
        print(f"\nWrote {', '.join([*output.figures, RESULTS])} to {folder}")


@dataclasses.dataclass(frozen=True)
class PairOptions(Options, DataOptions):
    classes: tuple[str, ...] | None = None
    """Two labels. By default 1 and 3, as in the paper, or else the first two."""

    def pair(self, data: Dataset) -> tuple[list[Label], Classes]:
        """The labels, and all their examples in order, flattened."""
        data.need_labels("This experiment")
        usual: set[Label] = {1, 3} if {1, 3} <= {*data.labels} else {*data.labels[:2]}
        chosen = parse_classes(self.classes, data) if self.classes else usual
        if chosen is None or len(chosen) != 2:
            raise ValueError("--classes takes two labels here, such as 1 3.")
        sample = data.sample("all", chosen, _MOST_PER_CLASS, None)
        labels, x = sorted(chosen), sample.x.reshape(len(sample.x), -1).astype(np.float64)
        first, second = (x[sample.y == label] for label in labels)
        if min(len(first), len(second)) < _LEAST_PER_CLASS:
            raise ValueError(f"Each class needs {_LEAST_PER_CLASS} or more examples.")
        return labels, (first, second)

    def identity(self, data: Dataset, labels: list[Label]) -> dict[str, Any]:
        """The settings that tell a run from the paper's own ones and threes."""
        if data.name == "digits" and labels == [1, 3]:
            return {"classes": None}
        return {"data": data.name, "data_sha256": data.checksum(), "classes": labels}


def fit_logistic(
    classes: Classes, c: float, *, bias: bool = True, masses: Classes | None = None
) -> tuple[np.ndarray, float]:
    """Weights and bias that minimise the summed log loss + |weights|² / 2c."""
    labels = np.repeat([1, 0], [len(each) for each in classes])
    model = LogisticRegression(C=c, fit_intercept=bias, solver="newton-cholesky", tol=1e-10)
    model.fit(np.concatenate(classes), labels, masses and np.concatenate(masses))
    return model.coef_[0], float(np.ravel(model.intercept_)[0])


def log_loss(
    model: tuple[np.ndarray, float], classes: Classes, masses: Classes | None = None
) -> float:
    weights, bias = model
    margins = np.concatenate([classes[0] @ weights + bias, -(classes[1] @ weights + bias)])
    losses = rj.ProperLoss("log").on_margin(margins)
    return float(np.average(losses, weights=masses and np.concatenate(masses)))
