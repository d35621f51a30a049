"""Theorem 12 of Cranko et al. (2019): repeating a weak adversary makes a strong one."""

import dataclasses
import functools
import math

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import brentq
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

import robust_jax as rj
from robust_jax.experiments.common.pairs import Classes, PairOptions, fit_logistic, log_loss
from robust_jax.experiments.common.style import BLUE, GREEN, ORANGE

KEEP = 0.9
NORM = 10.0
TARGETS = (0.5, 0.1, 0.02)


def trained_loss(gram: np.ndarray) -> float:
    """The log loss of kernel logistic regression with RKHS norm `NORM` and a free bias."""
    values, vectors = np.linalg.eigh(gram)
    first, second = np.split(vectors * np.sqrt(np.maximum(values, 0)), 2)

    def fit(log_c: float) -> tuple[np.ndarray, float]:
        return fit_logistic((first, second), math.exp(log_c))

    # Classes that have all but merged leave a classifier no reason to grow that large.
    if np.linalg.norm(fit(12)[0]) <= NORM:
        return log_loss(fit(12), (first, second))
    log_c = brentq(lambda value: np.linalg.norm(fit(value)[0]) - NORM, -5, 12, xtol=1e-7)
    return log_loss(fit(log_c), (first, second))


def draw(rows: list[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    distance, loss = figure.subplots(1, 2)
    rounds = [row["round"] for row in rows]
    for axes, key, style, colour, label in (
        (distance, "W1", "-", BLUE, "measured"),
        (distance, "bound", "--", ORANGE, "Theorem 12's bound"),
        (loss, "trained", "-", BLUE, "trained classifier"),
        (loss, "MMD floor", ":", GREEN, "MMD floor"),
        (loss, "paper's floor", "--", ORANGE, "Theorems 9 and 12"),
    ):
        axes.plot(rounds, [row[key] for row in rows], style, color=colour, label=label, linewidth=2)
    distance.set(title="W1 in feature space", yscale="log")
    loss.set(title=f"Log loss at RKHS norm {NORM:g}", ylabel="nats")
    loss.axhline(rj.ProperLoss("log").blunt, color="grey", linewidth=1, label="blunt loss")
    for axes in (distance, loss):
        axes.set_xlabel("rounds")
        axes.legend(frameon=False)
    return figure


@dataclasses.dataclass(frozen=True)
class MongeBoosting(PairOptions):
    """Boost a weak mixup of two classes, against classifiers with a Gaussian kernel."""

    def run(self) -> None:
        data = self.load()
        labels, classes = self.pair(data)
        with self.open("monge_boosting", **self.identity(data, labels)) as run:
            print(f"{data.name}, classes {labels[0]} and {labels[1]}.")
            self.fill(run, classes)

    def fill(self, run: rj.Run, classes: Classes) -> None:
        count, stride = (10, 20) if self.preset == "smoke" else (100, 5)
        count = min(count, *map(len, classes))
        x = np.concatenate([each[:count] for each in classes])
        sigma = float(np.median(pdist(x)))
        kernel = functools.partial(rbf_kernel, gamma=0.5 / sigma**2)
        weak = functools.partial(rj.mixup, target=x.mean(axis=0), keep=KEEP)
        eta = rj.contraction(weak, x, kernel=kernel)
        start = rj.monge_efficiency(x[:count], x[count:], kernel=kernel)
        enough = [
            rj.boosting_rounds(contraction=eta, distance=start, target=share * start)
            for share in TARGETS
        ]
        rows, distances, moved = [], [], x
        for done in range(max(enough) + 1):
            first, second = moved[:count], moved[count:]
            distances.append(rj.monge_efficiency(first, second, kernel=kernel))
            if done % stride == 0:
                bound, mmd = (1 - eta) ** done * start, rj.mmd(first, second, kernel=kernel)
                rows.append(
                    {
                        "round": done,
                        "W1": distances[-1],
                        "bound": bound,
                        "paper's floor": rj.ipm_floor(NORM * bound, prior=0.5).tangent,
                        "MMD floor": rj.ipm_floor(NORM * mmd, prior=0.5).floor,
                        "trained": trained_loss(kernel(moved, moved)),
                        "longest move": float(np.linalg.norm(moved - x, axis=1).max()),
                    }
                )
            moved = rj.boost(weak, moved, rounds=1)
        needed = [
            {
                "delta / W1": share,
                "Theorem 12 as printed": math.ceil(-math.log(share) / eta),
                "boosting_rounds": rounds,
                "measured": int(np.flatnonzero(np.array(distances) <= share * start)[0]),
            }
            for share, rounds in zip(TARGETS, enough, strict=True)
        ]

        print(f"{count} examples of each, a Gaussian kernel with sigma {sigma:.3f}.")
        print(f"Mixup that keeps {KEEP} of each example contracts by eta = {eta:.4f}.")
        print("The paper has no experiment on this, so its bounds stand beside our measurements.")
        for name, title, table in (
            ("needed", "Rounds to reach delta", needed),
            ("rounds", "After each round", rows),
        ):
            body = [
                [f"{v:.4f}" if isinstance(v, float) else str(v) for v in row.values()]
                for row in table
            ]
            print(f"\n{title}")
            run.table([list(table[0]), *body], name=name)
        print("  The price is the attacker's budget: the longest move is Euclidean.")
        run.results = {"eta": eta, "sigma": sigma, "rounds": rows, "needed": needed}
        run.figure("boosting", draw(rows))


if __name__ == "__main__":
    rj.run_script(MongeBoosting)
