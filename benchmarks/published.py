"""ReLU networks for MNIST, from an .npz file of weights under PyTorch's names.

Convolutions are 4×4 at stride 2. The file also has bytes `x` and labels `y`.
"""

from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def layers_of(arrays: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
    names = sorted(name for name in arrays if name.endswith("weight"))
    return [(arrays[name], arrays[name.replace("weight", "bias")]) for name in names]


def images_of(arrays: Arrays) -> np.ndarray:
    return (arrays["x"].reshape(-1, 1, 28, 28) / 255).astype(np.float32)


def network(layers: Any, x: Any) -> Any:
    import jax

    for number, (weight, bias) in enumerate(layers):
        x = jax.nn.relu(x) if number else x
        if weight.ndim == 4:
            x = jax.lax.conv(x, weight, (2, 2), "SAME") + bias[None, :, None, None]
        else:
            x = x.reshape(len(x), -1) @ weight.T + bias[None]
    return x
