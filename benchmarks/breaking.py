"""`breaking_radius` beside Foolbox's minimum-norm attacks: python -m benchmarks.breaking FILE."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from . import harness
from .harness import Case, Side, Work
from .published import Arrays, images_of, layers_of, network

LARGEST = {"linf": 0.6, "l2": 8.0, "l1": 80.0}
PEERS = {
    "linf": {"FMN": "LInfFMNAttack"},
    "l2": {"FMN": "L2FMNAttack", "DDN": "DDNAttack"},
    "l1": {"FMN": "L1FMNAttack"},
}
_ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}


def _ours(arrays: Arrays, name: str, norm: str, radius: float) -> Any:
    import jax

    import robust_jax as rj

    model = jax.tree_util.Partial(network, layers_of(arrays))
    ball = rj.Ball(norm, radius, bounds=(0, 1))
    return getattr(rj, name)(jax.random.key(0), model, images_of(arrays), arrays["y"], ball)


def ours(arrays: Arrays, norm: str) -> Work:
    import jax  # noqa: F401  The harness then times its compiling apart.

    return lambda: _ours(arrays, "breaking_radius", norm, LARGEST[norm]).x_adv


def foolbox(name: str, steps: int, arrays: Arrays, norm: str) -> Work:
    import foolbox
    import torch

    parts: list[Any] = []
    for weight, bias in layers_of(arrays):
        sizes = weight.shape[1::-1]
        layer = torch.nn.Conv2d(*sizes, 4, 2, 1) if weight.ndim == 4 else torch.nn.Linear(*sizes)
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        parts += [*[torch.nn.Flatten()] * (weight.ndim == 2), layer, torch.nn.ReLU()]
    module = torch.nn.Sequential(*parts[:-1]).eval().requires_grad_(False)
    model = foolbox.PyTorchModel(module, bounds=(0, 1), device="cpu")
    attack = getattr(foolbox.attacks, name)(steps=steps)
    x, y = torch.tensor(images_of(arrays)), torch.tensor(arrays["y"]).long()
    return lambda: attack.run(model, x, y).numpy()


def radii(arrays: Arrays, norm: str, x_adv: np.ndarray) -> np.ndarray:
    """A point on the boundary counts, so that rounding takes nothing from a peer."""
    logits, y = np.array(network(layers_of(arrays), x_adv)), arrays["y"]
    own = logits[np.arange(len(y)), y]
    logits[np.arange(len(y)), y] = -np.inf
    lengths = np.linalg.norm((x_adv - images_of(arrays)).reshape(len(y), -1), _ORDERS[norm], axis=1)
    return np.where(logits.max(axis=1) > own - 1e-4, lengths, np.inf)


def _median(arrays: Arrays, norm: str, x_adv: np.ndarray) -> str:
    return f"median {np.median(radii(arrays, norm, x_adv)):.4g}"


def main(
    file: Path, /, norms: tuple[str, ...] = (*LARGEST,), steps: int = 1000, curve: bool = False
) -> None:
    """Run it on an idle machine.

    Args:
        file: A network and its examples, as benchmarks/published.py describes.
        norms: Those to try.
        steps: Of each of Foolbox's attacks.
        curve: Instead, compare the curve with robust_accuracy at its quartiles.
    """
    arrays = dict(np.load(file))
    for norm in norms:
        if curve:
            found = _ours(arrays, "breaking_radius", norm, LARGEST[norm]).radius
            for radius in np.quantile(found, [0.25, 0.5, 0.75], method="midpoint"):
                robust = _ours(arrays, "robust_accuracy", norm, radius).robust
                print(f"{norm} {radius:.4g}: {(found > radius).mean():.1%} against {robust:.1%}")
            continue
        peers = (
            Side(f"Foolbox's {title}", functools.partial(foolbox, name, steps), 3)
            for title, name in PEERS[norm].items()
        )
        sides, judge = (Side("robust-jax", ours), *peers), functools.partial(_median, arrays, norm)
        case = Case(f"{norm}, {len(arrays['y'])} images", (arrays, norm), sides, judge, slow=True)
        measured, missing = harness.measure(case, 1)
        print(*harness.lines(case, measured), *missing, "", sep="\n", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
