"""What matters in the method of Zhu et al. (2020): one change at a time, on validation images."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import numpy as np
import optax

import robust_jax as rj
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.training import TrainingOptions, heading

Recipe = rj.recipes.Recipe
Critic = functools.partial(rj.nets.LocalCritic, width=16, features=64, scale=1 / 8)
LEGEND = """\
Per cent, with a robust MLP head unless the row says otherwise. Each row changes one thing in the
first. Seconds are for training the encoder, compiling included."""


def encoder_changes(recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Options of `train_encoder`."""
    network = recipe.encoder["encoder"].clone(features=64)
    steps, tests = recipe.settings["steps"], recipe.accuracy
    fraction = float(tests["pgd_step_size"] / recipe.settings["radius"])
    changes: dict[str, dict[str, Any]] = {
        "none": {},
        "a code of 256": {"encoder": network.clone(features=256)},
        "twice the width": {"encoder": network.clone(width=2 * network.width)},
        "four times the steps": {"steps": 4 * steps},
        "a critic of 256": {"critic": Critic(features=256, scale=1 / 16)},
        "unscaled scores": {"critic": Critic(scale=1.0)},
        "the attack that scores": {"attack_steps": tests["pgd_steps"], "step_fraction": fraction},
        "Adam at 1e-4": {"optimizer": optax.adam(1e-4)},
        "a clean critic": {"clean_critic": True},
        "no attacker": {"beta": 0.0},
    }
    return {name: {"encoder": network} | options for name, options in changes.items()}


def head_changes(recipe: Recipe) -> dict[str, tuple[str, Recipe]]:
    """The kind of head, and its recipe."""
    return {
        "four times the head's steps": (
            "mlp",
            recipe.replace(head_steps=4 * recipe.settings["head_steps"]),
        ),
        "our head, from random starts": ("mlp", recipe.replace(objective="neighbour")),
        "a standard head": ("mlp_standard", recipe),
    }


def under_pgd(lab: Lab, logits: Any) -> dict[str, float]:
    """By the paper's attack alone, which is enough to compare settings."""
    recipe = lab.run.recipe
    options = {"steps": recipe.accuracy["pgd_steps"], "step_size": recipe.accuracy["pgd_step_size"]}

    @jax.jit
    def right(x: jax.Array, y: jax.Array) -> jax.Array:
        def loss(point: jax.Array) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(logits(point), y)

        x_adv = rj.pgd(lab.key(2), loss, x, recipe.ball, start="clean", **options)
        return jax.numpy.stack([logits(each).argmax(axis=1) == y for each in (x, x_adv)])

    x, y = recipe.data.x_test, recipe.data.y_test
    found = np.hstack([right(x[i : i + 250], y[i : i + 250]) for i in range(0, len(x), 250)])
    return dict(zip(("clean", "pgd"), found.mean(axis=1).tolist(), strict=True))


def measure(lab: Lab, change: str) -> dict[str, Any]:
    recipe = lab.run.recipe
    encoders, (head, own) = (
        encoder_changes(recipe),
        head_changes(recipe).get(change, ("mlp", recipe)),
    )
    name = change if change in encoders else "none"
    encoder = functools.partial(lab.encoder, name, "local", recipe, **encoders[name])
    found = under_pgd(lab, lab.probe(change, encoder, head, own).logits)
    return {"change": change, **found, "seconds": lab.seconds.get(change)}


@dataclasses.dataclass(frozen=True)
class Ablation(TrainingOptions):
    """Train the local objective on a short budget, and again with each of its settings changed."""

    CPU_BUDGET: ClassVar[dict[str, Any]] = {
        "steps": 600,
        "head_steps": 500,
        "width": 16,
        "attack_steps": 3,
        "step_fraction": 0.5,
    }

    validate: bool = dataclasses.field(default=True, init=False)
    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        with self.start("ablation", "local", seed=self.seed) as run:
            lab = Lab(run, self.seed)
            encoders, heads = [*encoder_changes(run.recipe)], [*head_changes(run.recipe)]
            changes = [encoders[0], heads[0]] if self.preset == "smoke" else encoders + heads
            table = [["change", "clean", "PGD", "seconds"]]
            for change in changes:
                row = run.once(change.replace(" ", "-"), functools.partial(measure, lab, change))
                run.results.setdefault("rows", []).append(row)
                seconds = "" if row["seconds"] is None else f"{row['seconds']:.0f}"
                table.append([change, *(f"{100 * row[n]:.1f}" for n in ("clean", "pgd")), seconds])
            print(heading(run))
            run.table(table, text_columns=1, name="ablation")
            print(f"\n{LEGEND}")


if __name__ == "__main__":
    rj.run_script(Ablation)
