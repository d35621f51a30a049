"""Theorem 3.2 of Zhu et al. (2020) against simulation and against the neural estimate."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from matplotlib.figure import Figure
from scipy.stats import entropy

import robust_jax as rj
from robust_jax.experiments.common.options import Options, check_seed
from robust_jax.experiments.common.style import BLUE, GREEN, NORM_LABELS, ORANGE

W, MEAN = np.array([0.6, -0.8]), np.array([1.0, -0.5])
COVARIANCE = np.array([[1.0, 0.3], [0.3, 0.5]])
RADII = (0.2, 0.4, 0.8, 1.2, 1.6)
SAMPLES = 20_000


def logits(w: Array, x: Array) -> Array:
    return jnp.stack([-x @ w, x @ w], axis=1)


def score(w: Array, x: Array) -> Array:
    return x @ w


def measure(
    key: Array, x: np.ndarray, y: np.ndarray, ball: rj.Ball, clean_nats: float, steps: int
) -> dict[str, float]:
    exact = rj.gaussian_vulnerability(W, MEAN, COVARIANCE, ball)
    accuracy = rj.robust_accuracy(key, Partial(logits, W), x, y, ball)
    # The bit has no gradient, so the attack pushes its score: every point towards one code.
    x_adv = np.asarray(rj.pgd(key, Partial(score, W), x, ball))
    bits = x_adv @ W > 0
    return {
        "radius": ball.radius,
        "gap": exact.gap,
        "simulated gap": accuracy.clean - accuracy.robust,
        "RV": exact.vulnerability,
        "simulated RV": entropy(np.bincount(x @ W > 0)) - entropy(np.bincount(bits)),
        "neural RV": clean_nats - rj.estimate_mi(key, x_adv, bits, steps=steps).nats,
        "lower": exact.lower,
        "upper": exact.upper,
    }


def as_printed(row: dict[str, float]) -> str:
    """The paper's bounds, which are the right ones the wrong way round and lack the cap at 1/2."""
    lower = f"{row['upper']:.4f}" if row["gap"] <= 0.5 else "undefined"
    return f"{lower} <= RV <= {row['lower']:.4f}"


def draw(found: dict[str, list[dict[str, float]]]) -> Figure:
    figure = Figure(figsize=(3.4 * len(found) + 0.4, 3.8), layout="constrained")
    panels = figure.subplots(1, len(found), sharey=True, squeeze=False)[0]
    radii = np.linspace(0, max(RADII), 81)
    for axes, (norm, rows) in zip(panels, found.items(), strict=True):
        balls = (rj.Ball(norm, radius, bounds=None) for radius in radii)
        exact = [rj.gaussian_vulnerability(W, MEAN, COVARIANCE, ball) for ball in balls]
        bounds = [each.lower for each in exact], [each.upper for each in exact]
        axes.fill_between(radii, *bounds, color=BLUE, alpha=0.15, label="bounds from the gap")
        axes.plot(radii, [each.vulnerability for each in exact], color=BLUE, label="closed form")
        for key, marker, colour in (("simulated RV", "o", ORANGE), ("neural RV", "x", GREEN)):
            points = [row["radius"] for row in rows], [row[key] for row in rows]
            axes.plot(*points, marker, color=colour, label=key.removesuffix(" RV"))
        axes.set(xlabel=f"{NORM_LABELS[norm]} radius")
    panels[0].set_ylabel("vulnerability, nats")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@dataclasses.dataclass(frozen=True)
class Gaussian(Options):
    """Attack a linear bit on two Gaussians, whose vulnerability is known exactly."""

    seed: int = 0
    """Seeds the sample, the attacks and the critics."""

    def run(self) -> None:
        check_seed(self.seed)
        with self.open("gaussian", seed=self.seed) as run:
            self.fill(run)

    def fill(self, run: rj.Run) -> None:
        smoke = self.preset == "smoke"
        count, steps = (10_000, 200) if smoke else (SAMPLES, 1000)
        norms, radii = (["l2"], RADII[-2:]) if smoke else (list(NORM_LABELS), RADII)
        key, rng = jax.random.key(self.seed), np.random.default_rng(self.seed)
        y = rng.integers(0, 2, count)
        x = np.outer(2 * y - 1, MEAN) + rng.multivariate_normal([0, 0], COVARIANCE, count)
        clean = rj.estimate_mi(key, x, x @ W > 0, steps=steps).nats
        print(f"{count:,} points. RV is the vulnerability in nats, and gap the adversarial gap.")
        print(f"The neural estimate of the clean ln 2 = {math.log(2):.4f} is {clean:.4f}.")
        for norm in norms:
            balls = (rj.Ball(norm, radius, bounds=None) for radius in radii)
            works = (functools.partial(measure, key, x, y, ball, clean, steps) for ball in balls)
            rows = run.results[norm] = [
                run.once(f"{norm}-{k}", work) for k, work in enumerate(works)
            ]
            body = [[*(f"{v:.4f}" for v in row.values()), as_printed(row)] for row in rows]
            print(f"\n{NORM_LABELS[norm]}")
            run.table([[*rows[0], "the paper's bounds"], *body], name=norm)
        run.figure("gaussian", draw(run.results))


if __name__ == "__main__":
    rj.run_script(Gaussian)
