"""The files that the runs in release_2/ were made from."""

import json

import numpy as np
from safetensors.numpy import save_file
from sklearn.datasets import load_digits, load_wine

SHORT = "--steps 60 --head-steps 20 --critic-steps 10"
COMMANDS = {
    "table": f"--data wine.csv --label kind {SHORT}",
    "certified": f"--data digits.npz --objective certified --width 2 --radius 0.02 {SHORT}",
    "hardened": f"--from hf:resnet --data digits.npz --radius 0.02 --examples 16 {SHORT}",
    "own": f"--from mine.py:load --data wine.csv --label kind --examples 16 {SHORT}",
}
SOURCE = """
import jax.numpy as jnp, numpy as np
from jax.tree_util import Partial

def encode(weights, x):
    return jnp.tanh(x @ weights["kernel"] - weights["bias"][None])

def load():
    kernel = np.float32(np.cos(np.arange(24)).reshape(4, 6) / 4)
    return Partial(encode, {"kernel": kernel, "bias": np.float32([13, 2, 2, 19]) @ kernel})
"""


def write(folder):
    wine, digits = load_wine(), load_digits()
    rows = np.column_stack([wine.data[:, :4], wine.target])
    header = "alcohol,acid,ash,alkalinity,kind"
    np.savetxt(folder / "wine.csv", rows, "%g", ",", header=header, comments="")
    few = np.flatnonzero(digits.target < 3)[:120]
    np.savez(folder / "digits.npz", x=digits.images[few] / 16, y=digits.target[few])
    (folder / "mine.py").write_text(SOURCE)
    _resnet(folder / "resnet")


def _resnet(folder):
    random, tensors = np.random.RandomState(0), {}
    layers = [
        ("conv1", "bn1", 3, 7),
        *((f"layer1.0.conv{k}", f"layer1.0.bn{k}", 4, 3) for k in "12"),
    ]
    for conv, norm, inputs, side in layers:
        tensors[f"{conv}.weight"] = random.normal(0, 0.2, (4, inputs, side, side))
        for part in ("weight", "running_var", "bias", "running_mean"):
            tensors[f"{norm}.{part}"] = random.uniform(0.5, 1, 4)
    folder.mkdir()
    save_file({n: t.astype(np.float32) for n, t in tensors.items()}, folder / "model.safetensors")
    pixels = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4], "input_size": [3, 16, 16]}
    config = {"architecture": "resnet18", "pretrained_cfg": pixels}
    (folder / "config.json").write_text(json.dumps(config))
