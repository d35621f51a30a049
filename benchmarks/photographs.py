"""Our codes of image files beside the publishers' own: python -m benchmarks.photographs.

It prints the least cosine over scikit-learn's two photographs, cut to eight shapes. A command
reads them as it would any folder, and Transformers or timm loads them in its usual way.
"""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import tyro
from PIL import Image
from sklearn.datasets import load_sample_image

import robust_jax as rj
from robust_jax._cli.flags import DataFlags, data_flags
from robust_jax._commands.common import examples
from robust_jax._commands.common.subject import find

from .checkpoints import NAMES, reference

MIXED = (640, 427), (500, 375), (333, 500), (224, 224), (150, 97), (1024, 300), (256, 341), (64, 64)
# The photographs' sizes, --size, and the steps of hardening.
CASES = {
    "mixed sizes": (MIXED, None, 0),
    "all 96×64": (((96, 64),) * 8, None, 0),
    "hardened": (MIXED, None, 2),
    "hardened at 112": (MIXED, 112, 2),
}


def theirs(name: str, folder: Path, paths: list[Path]) -> np.ndarray:
    images = [Image.open(path) for path in paths]
    model: Any = reference(name, str(folder))
    if name.startswith("timm/"):
        import timm

        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([*map(transform, images)])).numpy()
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return model(processor(images, return_tensors="pt")["pixel_values"]).numpy()


def least_cosine(name: str, sizes: Any, size: int | None, steps: int, scratch: Path) -> float:
    (photos := scratch / "photos").mkdir()
    for i, own in enumerate(sizes):
        image = load_sample_image(("china.jpg", "flower.jpg")[i % 2])[20 * i :, 30 * i :]
        Image.fromarray(image).resize(own).save(photos / f"{i}.jpg")
    flags = data_flags(DataFlags(str(photos), size=size))
    data, (subject,) = examples.load(flags, False, None, [find(f"hf:{name}", size=size)])
    model: Any = subject.encode
    x, folder = np.concatenate([data.x_train, data.x_test]), model.source.folder
    if steps:
        ball, options = rj.Ball("linf", 1 / 255, bounds=(0, 1)), {"steps": steps, "batch_size": 2}
        model = rj.train_encoder(jax.random.key(0), x, ball, encoder=model, **options).encode  # type: ignore[arg-type]
        model.save_pretrained(folder := scratch / "hardened")
    paths = [photos / f"{row}.jpg" for row in np.concatenate(data.rows or ())]
    with torch.no_grad():
        pair = np.asarray(jax.jit(lambda f, x: f(x))(model, x)), theirs(name, folder, paths)
    first, second = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in pair)
    return float((first * second).sum(axis=1).min())


def main(names: tuple[str, ...] = NAMES, cases: tuple[str, ...] = tuple(CASES)) -> None:
    for name in names:
        for case in cases:
            with tempfile.TemporaryDirectory() as scratch:
                cosine = least_cosine(name, *CASES[case], Path(scratch))
            print(f"{name:<30} {case:<16} {cosine:.6f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
