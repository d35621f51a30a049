"""Training and scoring inside a run, with the keys of robust-jax train and so with its weights.

Each training resumes from checkpoints/, draws its curve in curves/, and ends in models/.
"""

import dataclasses
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import robust_jax as rj

from . import controls
from .style import BLUE

Recipe = rj.recipes.Recipe
_KINDS: dict[str, dict[str, Any]] = {
    "dim": {"objective": "local", "beta": 0.0},
    "local_clean": {"objective": "local", "clean_critic": True},
    "random": {"objective": "neighbour"},
    "pca": {"objective": "neighbour"},
}


@dataclasses.dataclass
class Lab:
    """`seconds` has the time of each training, unless an earlier process did some of it."""

    run: rj.Run
    seed: int
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    def key(self, stage: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.seed), stage)

    def encoder(self, name: str, kind: str, recipe: Recipe, **more: Any) -> rj.TrainedEncoder:
        """`kind` is an objective or one of `_KINDS`, and `more` are its options."""
        x, started = recipe.data.x_train, time.perf_counter()
        if kind in ("random", "pca"):
            module = recipe.classifier["encoder"]
            found = controls.pca(x) if kind == "pca" else controls.random(self.key(0), module, x)
            self.seconds[name] = time.perf_counter() - started
            return found
        options = for_encoder(recipe, kind).encoder | more
        return self._trained(
            name, rj.train_encoder, self.key(0), x, recipe.training_ball, **options
        )

    def probe(
        self,
        name: str,
        encoder: Callable[[], rj.TrainedEncoder],
        head: str = "mlp",
        recipe: Recipe | None = None,
    ) -> rj.Model:
        """`head` is mlp or linear: adversarial, or with _standard or _stopped after it."""
        recipe, (shape, _, training) = recipe or self.run.recipe, head.partition("_")

        def train() -> tuple[Any, Any]:
            trained = encoder()
            fitted = self._trained(
                f"{name}, head",
                rj.train_head,
                self.key(1),
                trained.encode,
                recipe.data.x_train,
                recipe.data.y_train,
                None if training else recipe.ball,
                head=rj.nets.LinearHead(recipe.data.classes) if shape == "linear" else recipe.mlp,
                stop_early=recipe.ball if training == "stopped" else None,
                **recipe.head,
            )
            return trained, {head: fitted}

        return self._kept(name, train)

    def classifier(self, name: str, recipe: Recipe, head: str = "mlp") -> rj.Model:
        """Trains the whole network with labels. At radius 0 that is standard training."""
        examples = self.key(0), recipe.data.x_train, recipe.data.y_train, recipe.training_ball
        top = (rj.nets.LinearHead if head == "linear" else rj.nets.MLPHead)(recipe.data.classes)
        options = {"head": top, **recipe.classifier}
        return self._kept(
            name, lambda: (self._trained(name, rj.train_classifier, *examples, **options), None)
        )

    def measure(self, name: str, model: rj.Model, *measures: str, **more: Any) -> dict[str, Any]:
        return self.run.measure(model, *measures, seed=self.seed, label=name, **more)

    def accuracy(self, name: str, model: rj.Model) -> dict[str, Any]:
        return self.measure(name, model, "accuracy")["model"]

    def _trained(
        self, name: str, train: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        checkpoint = self.run.folder / "checkpoints" / f"{file_name(name)}.npz"
        resumed, started = checkpoint.exists(), time.perf_counter()
        try:
            found = train(
                *arguments, checkpoint=checkpoint, progress=self.run.progress(name), **options
            )
        except rj.TrainingError as error:
            if error.trained is None:
                raise
            # In a comparison of encoders, a collapse is a result.
            print(f"{name}: {error} It is scored as it is.", file=sys.stderr)
            found = error.trained
        if not resumed:
            self.seconds[name] = time.perf_counter() - started
        self.run.figure(f"curves/{file_name(name)}", curve(name, found.history))
        return found

    def _kept(self, name: str, train: Callable[[], tuple[Any, Any]]) -> rj.Model:
        """The model as it loads from disk, so that every figure is of what was saved."""
        folder, recipe = self.run.folder / "models" / file_name(name), self.run.recipe
        if not (folder / "robust.npz").is_file():
            trained, heads = train()
            rj.save(folder, trained, ball=recipe.ball, heads=heads, data=recipe.data)
        return rj.load(folder)


def for_encoder(recipe: Recipe, kind: str) -> Recipe:
    """With that kind's objective. Deep InfoMax, "dim", is the authors' loss with no attacker."""
    return recipe.replace(**{"objective": kind, "beta": 1.0} | _KINDS.get(kind, {}))


def file_name(name: str) -> str:
    return name.replace(",", "").replace(" ", "-")


def curve(title: str, history: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(4 * len(history), 2.8))
    figure.subplots_adjust(0.18 / len(history), 0.17, 0.97, 0.88, wspace=0.3)
    panels = figure.subplots(1, len(history), squeeze=False)[0]
    for axes, (name, values) in zip(panels, history.items(), strict=True):
        steps, width = np.arange(1, len(values) + 1), max(len(values) // 50, 1)
        axes.plot(steps, values, color=BLUE, alpha=0.25, linewidth=0.8)
        means = (np.convolve(each, np.ones(width) / width, "valid") for each in (steps, values))
        axes.plot(*means, color=BLUE)
        axes.set(xlabel="step", ylabel=name)
    figure.suptitle(title, fontsize=11)
    return figure
