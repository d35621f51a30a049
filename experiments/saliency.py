"""Figures 4 to 6 of Zhu et al. (2020): input gradients of standard and robust models."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from robust_jax._cli.common import run_module
from robust_jax._data.dataset import Dataset
from robust_jax._estimators.saliency import (
    information_saliency,
    kernel_saliency,
    loss_saliency,
    roughness,
)
from robust_jax._runs import stages
from robust_jax._runs.figures import image_grid, saliency_image, viewable
from robust_jax._runs.networks import head_module
from robust_jax._runs.settings import Settings
from robust_jax._runs.tables import as_text

from ._training import TrainingOptions, has_kernels, heading, recorded, second_layer

Maps = dict[str, np.ndarray]

SHOWN, MEASURED, KERNELS = 8, 256, 4
LEGEND = """\
Roughness is 1 less the correlation of adjacent pixels: 1 for white noise, near 0 if smooth.
The paper gives pictures and no figures. It says that the robust models' maps are less noisy."""


def find_maps(objectives: list[str], settings: Settings, data: Dataset) -> tuple[Maps, Maps]:
    """The maps of the losses, and those of the kernels."""
    x, y, key = data.x_test[:MEASURED], data.y_test[:MEASURED], jax.random.key(settings.seed)
    losses, kernels = {}, {}
    for name, radius in (("standard", 0.0), ("robust", settings.radius)):
        modules = settings.encoder, head_module("mlp", data.classes)
        trained = dataclasses.replace(settings, radius=radius)
        logits = stages.fit_classifier(name, *modules, trained, data)
        losses[f"supervised {name}, cross-entropy"] = loss_saliency(logits, x, y)
        layer = second_layer(logits.encode)
        # A kernel that never fires has a blank map.
        liveliest = np.argsort(-np.std(layer(jnp.asarray(x)), axis=(0, 1, 2)))[:KERNELS]
        for number, found in zip(liveliest, kernel_saliency(layer, x, liveliest), strict=True):
            kernels[f"{name}, kernel {number}"] = found
    for name in objectives:
        encode = stages.make_encoder(name, name, settings, data)
        head = "mlp_standard" if name == "infomax" else "mlp"
        logits = stages.fit_heads(name, encode, [head], settings, data)[head].logits
        losses[f"{name}, cross-entropy"] = loss_saliency(logits, x, y)
        train, steps = data.x_train[:10_000], settings.critic_steps
        losses[f"{name}, MI"] = information_saliency(key, encode, train, x, steps)
    return losses, kernels


def plot(x: np.ndarray, maps: Maps, title: str) -> Figure:
    images = [
        viewable(x[:SHOWN], 0, 1),
        *([saliency_image(each) for each in found[:SHOWN]] for found in maps.values()),
    ]
    rows = ["image", *(name.replace(", ", ",\n") for name in maps)]
    return image_grid(images, rows, [""] * SHOWN, f"{title}, clipped at 3 deviations")


@dataclasses.dataclass(frozen=True)
class Saliency(TrainingOptions):
    """Draw the input gradients of kernels, of the cross-entropy and of the MI bound."""

    CPU_BUDGET: ClassVar[dict[str, int]] = {"steps": 500, "head_steps": 200, "critic_steps": 300}

    seed: int = 0
    """Seeds weights, batches and attacks."""

    def run(self) -> None:
        settings, data = self.prepare(self.seed)
        if not has_kernels(data):
            raise ValueError(
                "This experiment needs images of at least 8×8 with pixels in [0, 1] or of 8 bits. "
                "robust-jax audit gives the saliency of other data."
            )
        objectives = (
            ["infomax"] if self.preset == "smoke" else ["infomax", "worst_case", "neighbour"]
        )
        with self.output("saliency", **recorded(settings, data)) as output:
            losses, kernels = find_maps(objectives, settings, data)
            output.figures["losses.png"] = plot(data.x_test, losses, "Gradients of the losses")
            output.figures["kernels.png"] = plot(data.x_test, kernels, "Second-layer kernels")
            found = {name: roughness(maps) for name, maps in losses.items()}
            for training in ("standard", "robust"):
                own = [maps for name, maps in kernels.items() if name.startswith(training)]
                found[f"supervised {training}, kernels"] = roughness(np.stack(own))
            output.results["roughness"] = found
            table = [["map", "roughness"], *([name, f"{r:.2f}"] for name, r in found.items())]
            print(f"{heading(settings, data, self.preset)}, seed {self.seed}")
            print(f"{as_text(table, 1)}\n\n{LEGEND}")


if __name__ == "__main__":
    run_module(Saliency)
