"""robust_accuracy beside AutoAttack on the same weights: python benchmarks/autoattack.py RUN.

Needs the peers extra: pip install -e '.[peers]'.
"""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import tyro
from pyautoattack import AutoAttack
from torch import nn

import robust_jax as rj
from robust_jax._data.datasets import load_dataset
from robust_jax._runs.folder import read_arrays


@dataclasses.dataclass(frozen=True)
class Comparison:
    run_folder: tyro.conf.Positional[Path]
    """The --out of robust-jax train, with the cpu preset."""
    data_dir: Path | None = None
    """As in that command."""
    images: int = 1000
    """How many of the first test images to attack."""
    ball: tuple[str, float] | None = None
    """A norm and a radius, such as l2 1.5. By default the run's own."""
    seed: int = 0


def in_torch(stored: dict[str, Any], side: int, centred: bool) -> nn.Module:
    """The encoder, scaler and MLP head of a checkpoint, for square images with channels first."""
    encoder, head = stored["encoder"]["params"], stored["heads"]["mlp"]
    top, scaler = head["variables"]["params"], head["scaler"]

    def filled(layer: nn.Module, weight: np.ndarray, bias: np.ndarray) -> nn.Module:
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return layer

    def dense(kernel: np.ndarray, bias: np.ndarray) -> nn.Module:
        return filled(nn.Linear(*kernel.shape), kernel.T, bias)

    layers = []
    if centred:
        channels = encoder["conv1"]["kernel"].shape[2]
        scale = 4 * np.eye(channels, dtype=np.float32)[..., None, None]
        layers.append(filled(nn.Conv2d(channels, channels, 1), scale, np.full(channels, -2.0)))
    for name in ("conv1", "conv2", "conv3"):
        kernel, bias = encoder[name]["kernel"], encoder[name]["bias"]
        convolution = nn.Conv2d(*kernel.shape[2:], 4, stride=2, padding=1)
        layers += [filled(convolution, kernel.transpose(3, 2, 0, 1), bias), nn.ReLU()]
    hidden, code = encoder["hidden"], encoder["code"]
    by_channel = hidden["kernel"].reshape((side // 8) ** 2, -1, len(hidden["bias"])).swapaxes(0, 1)
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        dense(by_channel.reshape(hidden["kernel"].shape), hidden["bias"]),
        nn.ReLU(),
        dense(code["kernel"] * scaler["gain"], (code["bias"] - scaler["mean"]) * scaler["gain"]),
        dense(**top["hidden"]),
        nn.ReLU(),
        dense(**top["logits"]),
    ).requires_grad_(False)


def main(options: Comparison) -> None:
    # Both sides must see the same function, which a GPU's default precision would blur.
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False
    run = json.loads((options.run_folder / "run.json").read_text())
    name, centred = run["settings"]["data"], run["model"]["encoder"].get("centred", False)
    data, model = load_dataset(name, options.data_dir), rj.load(options.run_folder)
    x, y = data.x_test[: options.images], data.y_test[: options.images]
    ball = rj.Ball(*options.ball, bounds=(0, 1)) if options.ball else model.ball
    device = "cuda" if torch.cuda.is_available() else "cpu"
    stored = read_arrays(options.run_folder / "robust.npz")
    twin = in_torch(stored, x.shape[1], centred).to(device).eval()
    images = torch.tensor(x.transpose(0, 3, 1, 2), device=device).contiguous()
    np.testing.assert_allclose(twin(images).cpu(), model.logits(jax.numpy.asarray(x)), atol=1e-3)

    started = time.perf_counter()
    ours = rj.robust_accuracy(jax.random.key(options.seed), model.logits, x, y, ball)
    between = time.perf_counter()
    peer = AutoAttack(
        twin, norm=ball.norm.capitalize(), eps=ball.radius, device=device, seed=options.seed
    )
    labels = torch.tensor(y, dtype=torch.long, device=device)
    size = 250 if device == "cpu" else len(x)
    theirs, _ = peer.run_standard_evaluation(images, labels, batch_size=size)
    ended = time.perf_counter()

    # Each side's points are judged by the PyTorch model.
    points = torch.tensor(ours.x_adv.transpose(0, 3, 1, 2), device=device)
    left = [(twin(each).argmax(dim=1) == labels).cpu().numpy() for each in (points, theirs)]
    print(
        f"{name}, {len(x):,} images, {ball.norm} {ball.radius:g}, {jax.devices()[0].device_kind}: "
        f"PGD-10 {100 * ours.pgd:.1f}, robust_accuracy {100 * left[0].mean():.1f} "
        f"({between - started:.0f} s), AutoAttack {100 * left[1].mean():.1f} "
        f"({ended - between:.0f} s), both {100 * (left[0] & left[1]).mean():.1f}, "
        f"masked {ours.masked}"
    )


if __name__ == "__main__":
    main(tyro.cli(Comparison))
