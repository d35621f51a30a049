"""For the experiments on two classes: choosing them, and a simple classifier."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import robust_jax as rj

from .options import Options

Label = int | str
Classes = tuple[np.ndarray, np.ndarray]

_LEAST_PER_CLASS, _MOST_PER_CLASS = 8, 300


@dataclasses.dataclass(frozen=True)
class PairOptions(Options, rj.DataFlags):
    classes: tuple[str, ...] | None = None
    """Two labels. By default 1 and 3, as in the paper, or else the first two."""

    def pair(self, data: rj.Dataset) -> tuple[list[Label], Classes]:
        """The labels, and all their examples in order, flattened."""
        data.need_labels("This experiment")
        usual = (1, 3) if {1, 3} <= {*data.labels} else data.labels[:2]
        sample = data.sample("all", self.classes or usual, _MOST_PER_CLASS)
        labels, x = np.unique(sample.y).tolist(), sample.x.reshape(len(sample.x), -1).astype(float)
        if len(labels) != 2:
            raise rj.InputError("--classes takes two labels here, such as 1 3.")
        first, second = (x[sample.y == label] for label in labels)
        if min(len(first), len(second)) < _LEAST_PER_CLASS:
            raise rj.InputError(f"Each class needs {_LEAST_PER_CLASS} or more examples.")
        return labels, (first, second)

    def identity(self, data: rj.Dataset, labels: list[Label]) -> dict[str, Any]:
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
