"""The one-dimensional mixup experiment of Cranko et al. (2019): Figure 2, and the supplement's."""

import dataclasses

import numpy as np
from matplotlib.figure import Figure

import robust_jax as rj
from robust_jax.experiments.common.options import Options
from robust_jax.experiments.common.pairs import fit_logistic, log_loss
from robust_jax.experiments.common.style import BLUE, GREEN, ORANGE

GRID = (np.arange(200) + 0.5) / 200
P, N = (np.exp(-(((GRID - mean) / width) ** 2)) for mean, width in ((0.2, 0.1), (0.6, 0.2)))
P, N = P / P.sum(), N / N.sum()
MASSES = (P / 2, N / 2)
PRINTED = (0, 0.25, 0.5, 0.75, 0.9, 0.99)
# The paper states no penalty. Without one the classifier just undoes the mixup.
PENALTIES = {"no penalty": 0.0, "penalty 1e-4": 1e-4}
LOSSES = {"a/a": BLUE, "a/c": GREEN, "c/a": ORANGE}
BLUNT = rj.ProperLoss("log").blunt

Rows = list[dict[str, float]]


def attacked(alpha: float) -> np.ndarray:
    return rj.mixup(GRID, GRID @ (P + N) / 2, keep=1 - alpha)


def measure(alpha: float, penalty: float) -> dict[str, float]:
    x = attacked(alpha)
    # The bias is the weight of a constant feature, as in the paper, so it is penalised too.
    clean, moved = ((np.stack([v, np.ones_like(v)], axis=1),) * 2 for v in (GRID, x))
    c = 1 / penalty if penalty else np.inf
    on_clean, on_moved = (fit_logistic(v, c, bias=False, masses=MASSES) for v in (clean, moved))
    delta = rj.monge_efficiency(x, x, a=P, b=N)
    return {
        "alpha": alpha,
        "a/a": log_loss(on_moved, moved, MASSES),
        "a/c": log_loss(on_moved, clean, MASSES),
        "c/a": log_loss(on_clean, moved, MASSES),
        "floor": rj.ipm_floor(abs(on_moved[0][0]) * delta, prior=0.5).floor,
        "delta": delta,
        "|w|": float(np.linalg.norm(on_moved[0])),
    }


def claims(found: dict[str, Rows]) -> list[list[str]]:
    """The paper plots its figures and prints none, so its statements stand in for them."""
    table = [["The paper says", *found]]
    cells = []
    for rows in found.values():
        last, moved = rows[-1], [row for row in rows if row["alpha"] > 0]
        others = [row["alpha"] for row in moved if row["c/a"] < max(row["a/a"], row["a/c"])]
        falls, rises = last["delta"] < 0.02 * rows[0]["delta"], last["a/a"] > 0.95 * BLUNT
        cells.append(
            [
                f"{'yes' if falls else 'NO'}: {last['delta']:.4f}",
                f"{'yes' if rises else 'NO'}: {last['a/a']:.3f}",
                f"NO: not at alpha {min(others):g}" if others else "yes",
            ]
        )
    statements = (
        "delta falls to 0 (here at alpha 0.99)",
        f"a/a rises to the blunt loss, {BLUNT:.3f}",
        "c/a is always the worst",
    )
    return table + [list(row) for row in zip(statements, *cells, strict=True)]


def figure_2(found: dict[str, Rows]) -> Figure:
    figure = Figure(figsize=(9, 6), layout="constrained")
    for (left, right), (name, rows) in zip(figure.subplots(2, 2), found.items(), strict=True):
        alphas = [row["alpha"] for row in rows]
        for key, colour in LOSSES.items():
            left.plot(alphas, [row[key] for row in rows], color=colour, label=key)
        left.plot(alphas, [row["floor"] for row in rows], "--", color=BLUE, label="floor on a/a")
        left.axhline(BLUNT, color="grey", linestyle=":", label="blunt loss")
        left.set(title=f"Log loss, {name}", xlabel="alpha", ylabel="nats", ylim=(-0.03, 1.2))
        left.legend(frameon=False, loc="upper left", ncols=2)
        right.plot(alphas, [row["delta"] for row in rows], color=BLUE)
        right.set(title=f"Transport cost and weights, {name}", xlabel="alpha")
        right.set_ylabel("transport cost delta", color=BLUE)
        twin = right.twinx()
        twin.plot(alphas, [row["|w|"] for row in rows], color=ORANGE)
        twin.set_yscale("linear" if PENALTIES[name] else "log")
        twin.set_ylabel("|w|", color=ORANGE)
    return figure


def supplement_figure(alpha: float = 0.5) -> Figure:
    x = attacked(alpha)
    costs = np.abs(x[:, None] - x[None])
    # Many plans tie under that cost. Its square picks out the monotone one among them.
    monotone = rj.exact_transport(costs**2, P, N).plan
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    (clean, moved), (cost, plan) = figure.subplots(2, 2)
    for axes, points, title in (
        (clean, GRID, "(a) Clean"),
        (moved, x, f"(b) Mixup, alpha {alpha}"),
    ):
        for masses, colour, label in ((P, BLUE, "positive"), (N, ORANGE, "negative")):
            axes.plot(points, masses / (points[1] - points[0]), color=colour, label=label)
        axes.set(title=title, xlabel="x", ylabel="density", xlim=(0, 1))
        axes.legend(frameon=False)
    for axes, values, title in (
        (cost, costs, "(c) Cost after the mixup"),
        (plan, monotone, "(d) An optimal plan"),
    ):
        figure.colorbar(axes.imshow(values, origin="lower", extent=(0, 1, 0, 1), cmap="Blues"))
        axes.set(title=title, xlabel="clean negative", ylabel="clean positive")
    return figure


@dataclasses.dataclass(frozen=True)
class MongeToy(Options):
    """Mix two classes on a line towards their mean, and fit logistic regression at each step."""

    def run(self) -> None:
        with self.open("monge_toy") as run:
            self.fill(run)

    def fill(self, run: rj.Run) -> None:
        between = () if self.preset == "smoke" else np.arange(100) / 100
        alphas = sorted({*PRINTED, *map(float, between)})
        found = {name: [measure(a, penalty) for a in alphas] for name, penalty in PENALTIES.items()}
        print("Log loss in nats. a/c is trained on attacked data and scored on clean data.")
        print("floor is what no score of the fitted slope or less can get under on a/a.")
        for name, rows in found.items():
            printed = [row for row in rows if row["alpha"] in PRINTED]
            body = [[f"{value:.3f}" for value in row.values()] for row in printed]
            print(f"\n{name}")
            run.table([list(rows[0]), *body], name=name.replace(" ", "-"))
        print()
        run.table(claims(found), text_columns=3, name="claims")
        run.figure("figure_2", figure_2(found))
        run.figure("supplement", supplement_figure())
        run.results = {"curves": found}


if __name__ == "__main__":
    rj.run_script(MongeToy)
