"""What the experiments share: options, the output folder and a simple classifier."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import robust_jax as rj
from robust_jax._runs.figures import save_figure
from robust_jax._runs.folder import RESULTS, claim, read_json, release, write_json
from robust_jax._runs.settings import environment

Classes = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass
class Output:
    folder: Path
    results: dict[str, Any] = dataclasses.field(default_factory=dict)
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)

    def once(self, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Keeps a slow result in the folder, so that a repeated command need not redo it."""
        path = self.folder / f"part-{name}.json"
        if not path.is_file():
            write_json(path, {"result": work()})
        return read_json(path, "result")["result"]


@dataclasses.dataclass(frozen=True)
class Options:
    preset: Literal["smoke", "cpu", "paper"] = "cpu"
    """smoke only checks that the code runs. paper differs from cpu only where networks train."""
    out: Path | None = None
    """The folder for results.json and the figures, by default runs/NAME[-DATA]-PRESET."""

    @contextlib.contextmanager
    def output(self, name: str, **settings: Any) -> Iterator[Output]:
        """Claims the folder before the work, and writes what the work leaves in the `Output`."""
        default = "-".join(filter(None, (name, settings.get("data"), self.preset)))
        folder = (self.out or Path("runs", default)).expanduser()
        record = {"settings": {"command": name, "preset": self.preset, **settings}, **environment()}
        claim(folder, record)
        try:
            yield (output := Output(folder))
            write_json(folder / RESULTS, {**output.results, **record})
        finally:
            release(folder)
        for file, figure in output.figures.items():
            save_figure(figure, folder / file)
        print(f"\nWrote {', '.join([*output.figures, RESULTS])} to {folder}")


def ones_and_threes() -> Classes:
    """All the 8×8 ones and threes, flattened and in [0, 1]."""
    digits = load_digits()
    return digits.data[digits.target == 1] / 16, digits.data[digits.target == 3] / 16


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
