"""Figures 4 to 6 of Zhu et al. (2020): input gradients of standard and robust models."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import numpy as np

import robust_jax as rj
from robust_jax.experiments.common.lab import Lab
from robust_jax.experiments.common.training import TrainingOptions, has_kernels, heading

Maps = dict[str, np.ndarray]

SHOWN, MEASURED, KERNELS = 8, 256, 4
LEGEND = """\
Roughness is 1 less the correlation of adjacent pixels: 1 for white noise, near 0 if smooth.
The paper gives pictures and no figures. It says that the robust models' maps are less noisy."""


def kernel_saliency(activations: Any, x: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Shape (kernels, *x.shape): the gradient of each channel's mean activation."""

    def total(point: jax.Array, kernel: jax.Array) -> jax.Array:
        return activations(point)[..., kernel].mean(axis=(1, 2)).sum()

    return np.asarray(jax.jit(jax.vmap(jax.grad(total), (None, 0)))(x, kernels))


def roughness(maps: np.ndarray) -> float:
    """1 less the correlation of adjacent pixels: 1 for white noise, and near 0 for a smooth map."""
    maps = maps.reshape(-1, *maps.shape[-3:]).astype(np.float64)
    maps = maps - maps.mean(axis=(1, 2), keepdims=True)
    power = np.mean(maps**2, axis=(1, 2, 3))
    steps = sum(np.mean(np.diff(maps, axis=axis) ** 2, axis=(1, 2, 3)) for axis in (1, 2))
    varies = power > 0
    return float(np.mean(np.asarray(steps)[varies] / (4 * power[varies]))) if varies.any() else 0.0


def find_maps(lab: Lab, objectives: list[str]) -> tuple[Maps, Maps]:
    """The maps of the losses, and those of the kernels."""
    recipe, key = lab.run.recipe, jax.random.key(lab.seed)
    x, y, train = recipe.data.x_test[:MEASURED], recipe.data.y_test[:MEASURED], recipe.data.x_train
    losses, kernels = {}, {}
    for name, own in (("standard", recipe.replace(radius=0.0)), ("robust", recipe)):
        model = lab.classifier(f"supervised {name}", own)
        losses[f"supervised {name}, cross-entropy"] = rj.saliency(key, model.logits, x, y)
        layer = functools.partial(model.encode, layer=2)
        # A kernel that never fires has a blank map.
        liveliest = np.argsort(-np.std(layer(x), axis=(0, 1, 2)))[:KERNELS]
        for number, found in zip(liveliest, kernel_saliency(layer, x, liveliest), strict=True):
            kernels[f"{name}, kernel {number}"] = found
    for name in objectives:
        head = "mlp_standard" if name == "infomax" else "mlp"
        model = lab.probe(name, functools.partial(lab.encoder, name, name, recipe), head)
        losses[f"{name}, cross-entropy"] = rj.saliency(key, model.logits, x, y)
        losses[f"{name}, MI"] = rj.saliency(
            key, model.encode, x, train=train[:10_000], steps=recipe.settings["critic_steps"]
        )
    return losses, kernels


def draw(run: rj.Run, name: str, maps: Maps, title: str) -> None:
    def shaded(gradient: np.ndarray) -> np.ndarray:
        gradient = gradient / (np.abs(gradient).max() or 1)
        return 0.5 + gradient / (6 * gradient.std() or 1)

    grid = [run.recipe.data.x_test[:SHOWN], *([*map(shaded, m[:SHOWN])] for m in maps.values())]
    rows = ["image", *(label.replace(", ", ",\n") for label in maps)]
    run.images(name, grid, rows=rows, title=f"{title}, clipped at 3 deviations")


@dataclasses.dataclass(frozen=True)
class Saliency(TrainingOptions):
    """Draw the input gradients of kernels, of the cross-entropy and of the MI bound."""

    CPU_BUDGET: ClassVar[dict[str, int]] = {"steps": 500, "head_steps": 200, "critic_steps": 300}

    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        objectives = (
            ["infomax"] if self.preset == "smoke" else ["infomax", "worst_case", "neighbour"]
        )
        with self.start("saliency", seed=self.seed) as run:
            if not has_kernels(run.recipe.data):
                raise rj.InputError(
                    "This experiment needs images of at least 8×8 with pixels in [0, 1] or of 8 "
                    "bits. robust-jax audit gives the saliency of other data."
                )
            losses, kernels = find_maps(Lab(run, self.seed), objectives)
            draw(run, "losses", losses, "Gradients of the losses")
            draw(run, "kernels", kernels, "Second-layer kernels")
            found = run.results["roughness"] = {name: roughness(m) for name, m in losses.items()}
            for training in ("standard", "robust"):
                own = [maps for name, maps in kernels.items() if name.startswith(training)]
                found[f"supervised {training}, kernels"] = roughness(np.stack(own))
            print(heading(run))
            table = [["map", "roughness"], *([name, f"{r:.2f}"] for name, r in found.items())]
            run.table(table, text_columns=1, name="roughness")
            print(f"\n{LEGEND}")


if __name__ == "__main__":
    rj.run_script(Saliency)
