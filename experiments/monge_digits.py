"""Table 2 and the transported digits of Cranko et al. (2019), with held-out scores beside them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import robust_jax as rj
from robust_jax.experiments.common.pairs import Classes, Label, PairOptions, fit_logistic, log_loss

COLUMNS = ("c/c", "c/a", "a/c", "a/a")
PAPER = {
    0.15: (0.03, 0.11, 0.00, 0.02),
    0.30: (0.03, 0.25, 0.00, 0.12),
    0.45: (0.03, 0.48, 0.01, 0.55),
    0.60: (0.03, 0.74, 0.20, 0.96),
}
COUNT = 100
FAR = 0.1
LEGEND = """Log loss in nats, at C = 1. a/c is trained on attacked data and scored on clean data.
Held-out images get an optimal attack of their own; "by move" carries the training one over.
"tuned" chooses C on half of the held-out images, and scores on the other half."""


def balanced(ones: np.ndarray, threes: np.ndarray) -> Classes:
    count = min(len(ones), len(threes))
    return ones[:count], threes[:count]


def divided(classes: Classes) -> tuple[Classes, Classes]:
    """The first examples of each class to train on, and the next ones to hold out."""
    count = min(COUNT, 2 * min(map(len, classes)) // 3)
    first, second = classes
    return (first[:count], second[:count]), balanced(first[count:], second[count:])


def small_usps(x: np.ndarray, y: np.ndarray) -> Classes:
    """The ones and threes, averaged down to the 8×8 pixels that the paper names."""
    small = x.astype(np.float64).reshape(-1, 8, 2, 8, 2).mean(axis=(2, 4)).reshape(-1, 64)
    if min((y == 1).sum(), (y == 3).sum()) < 2:
        raise rj.InputError("These USPS files lack ones or threes. Use the whole official files.")
    return balanced(small[y == 1], small[y == 3])


def attack(classes: Classes, ball: rj.Ball) -> tuple[rj.MongeAdversary, Classes]:
    adversary = rj.monge_adversary(classes[0], classes[1], ball)
    return adversary, (adversary.positives, adversary.negatives)


def tuned_loss(train: Classes, held_out: Classes, choices: np.ndarray) -> float:
    """Chooses C on every second held-out image, and scores on the others."""
    validation, test = ((held_out[0][k::2], held_out[1][k::2]) for k in (0, 1))
    models = [fit_logistic(train, c) for c in choices]
    return log_loss(min(models, key=lambda model: log_loss(model, validation)), test)


def study(
    train: Classes, held_out: Classes, choices: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """The figures, and three examples of each class at each strength."""
    d = float(np.abs(train[0].mean(axis=0) - train[1].mean(axis=0)).sum())
    on_clean, tuned_clean = fit_logistic(train, 1), tuned_loss(train, held_out, choices)
    rows, drawn = [], [np.concatenate([train[0][:3], train[1][:3]])]
    for strength in PAPER:
        ball = rj.Ball("l1", strength * d, bounds=None)  # Points move only towards each other.
        adversary, moved = attack(train, ball)
        on_moved = fit_logistic(moved, 1)
        row: dict[str, Any] = {"alpha/d": strength, "w2_squared": adversary.cost}
        for name, pair in (
            ("training", (train, moved)),
            ("held_out", (held_out, attack(held_out, ball)[1])),
        ):
            losses = [log_loss(model, each) for model in (on_clean, on_moved) for each in pair]
            row[name] = dict(zip(COLUMNS, losses, strict=True))
        transferred = adversary.move(held_out[0], 1), adversary.move(held_out[1], 0)
        row["c/a by move"] = log_loss(on_clean, transferred)
        row["tuned"] = {"c/c": tuned_clean, "a/c": tuned_loss(moved, held_out, choices)}
        rows.append(row)
        threes = moved[1][np.argsort(adversary.pairs[:, 1])]
        drawn.append(np.concatenate([moved[0][:3], threes[:3]]))
    found = {"d": d, "train": len(train[0]), "held_out": len(held_out[0]), "rows": rows}
    return found, np.stack(drawn, axis=1)


def draw(run: rj.Run, name: str, moved: np.ndarray, labels: list[Label], data: rj.Dataset) -> None:
    low, high = (0, 1) if data.pixels else data.extent()
    run.images(
        name,
        (moved.reshape(*moved.shape[:2], *data.shape) - low) / (high - low),
        rows=[f"class {label}" for label in labels for _ in range(3)],
        columns=[f"{value:g}" for value in (0, *PAPER)],
        title="Transported images, by alpha/d",
    )


def show(run: rj.Run, name: str, title: str, like_the_paper: bool) -> None:
    found = run.results[name]
    training = [["alpha/d", "W2²", *COLUMNS]]
    held_out = [["alpha/d", *COLUMNS, "c/a by move", "tuned c/c", "tuned a/c"]]
    gaps = {}
    for row in found["rows"]:
        strength, cells = f"{row['alpha/d']:.2f}", []
        for column, printed in zip(COLUMNS, PAPER[row["alpha/d"]], strict=True):
            ours = row["training"][column]
            gap = gaps[f"{column} at {strength}"] = abs(ours - printed)
            cells.append(f"{ours:.2f} ({printed:.2f}) {'=' if gap < 0.005 else '~x'[gap > FAR]}")
        training.append([strength, f"{row['w2_squared']:.6f}", *cells])
        values = (*row["held_out"].values(), row["c/a by move"], *row["tuned"].values())
        held_out.append([strength, *(f"{value:.3f}" for value in values)])
    equal = sum(gap < 0.005 for gap in gaps.values())
    far = ", ".join(cell for cell, gap in gaps.items() if gap > FAR) or "none"
    print(f"\n{title}: {found['train']} examples of each class, d = {found['d']:.5f}")
    if like_the_paper:
        print("On the training examples, with the paper's figure in brackets")
        run.table(training, name=f"{name}-training")
        print(
            f"  {equal} of {len(gaps)} cells reproduce to the printed digits (=); the rest do not."
        )
        print(f"  Those marked ~ are within {FAR}. Further off (x): {far}.")
    else:
        print("On the training examples")
        run.table([[cell.split()[0] for cell in row] for row in training], name=f"{name}-training")
    print(f"On {found['held_out']} held-out examples of each class")
    run.table(held_out, name=f"{name}-held-out")


@dataclasses.dataclass(frozen=True)
class MongeDigits(PairOptions):
    """Attack two classes with the L1 Monge adversary, and fit logistic regression."""

    data_dir: Path | None = None
    """The folder of a named data set's files. With the digits it is USPS's, which is then added."""

    def run(self) -> None:
        with_usps = self.data == "usps" or (self.data == "digits" and self.data_dir is not None)
        if with_usps and self.classes:
            raise rj.InputError("USPS is run on the paper's ones and threes. Leave out --classes.")
        data = rj.load_dataset("digits") if with_usps else self.load()
        labels, classes = self.pair(data)
        name, checksum = "digits" if data.name == "digits" else "data", None
        like_the_paper = name == "digits" and labels == [1, 3]
        sets = {name: divided(classes)}
        if with_usps:
            usps = rj.load_dataset("usps", self.data_dir)
            ones, threes = small_usps(usps.x_train, usps.y_train)
            sets["usps"] = (ones[:COUNT], threes[:COUNT]), small_usps(usps.x_test, usps.y_test)
            checksum = usps.checksum()
        choices = np.ones(1) if self.preset == "smoke" else np.logspace(-1, 6, 15)
        # With USPS it is another run, and so has another default folder.
        command = "monge_digits_usps" if checksum else "monge_digits"
        with self.open(command, usps_sha256=checksum, **self.identity(data, labels)) as run:
            print(LEGEND)
            for name, (train, held_out) in sets.items():
                run.results[name], moved = study(train, held_out, choices)
                if not data.is_table:
                    draw(run, name, moved, labels, data)
                title = "usps" if name == "usps" else data.name
                show(run, name, f"{title}, classes {labels[0]} and {labels[1]}", like_the_paper)
            if like_the_paper and not checksum:
                print("\nThe paper's figures are for USPS's ones and threes: add --data usps.")


if __name__ == "__main__":
    rj.run_script(MongeDigits)
