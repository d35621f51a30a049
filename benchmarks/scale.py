"""Times the ceiling and the Monge adversary on Fashion-MNIST: python -m benchmarks.scale.

Each case runs in a process of its own, so its time includes compiling and its memory is its own.
"""

import concurrent.futures
import dataclasses
import multiprocessing
import time
from pathlib import Path

import jax
import numpy as np
import tyro

import robust_jax as rj

from .harness import peak_mib

# T-shirts and shirts, the two classes that models confuse most.
CLASSES = (0, 6)
# From few collisions to nearly all, since the solvers' work depends on that.
RADII = {"linf": (0.1, 0.3, 0.45), "l2": (1.0, 3.0, 5.0), "l1": (10.0, 40.0, 100.0)}


def measure(work: str, norm: str, radius: float, size: int, folder: Path | None) -> str:
    data = rj.load_dataset("fashion-mnist", folder)
    first, second = (data.x_train[data.y_train == label][:size] for label in CLASSES)
    del data
    x, y = np.concatenate([first, second]), np.repeat([1, 0], [len(first), len(second)])
    ball = rj.Ball(norm, radius, bounds=(0, 1))
    started = time.perf_counter()
    if work == "ceiling":
        value = rj.accuracy_ceiling(x, y, ball).accuracy
    elif work == "floor":
        value = rj.loss_floor(x, y, ball, lipschitz=1).floor
    else:
        value = rj.monge_adversary(first, second, ball).cost
    seconds = time.perf_counter() - started
    gib = peak_mib() / 2**10
    device = jax.devices()[0].device_kind
    return f"{work:<8}{norm:<5}{radius:<6g}{value:10.6f}{seconds:7.1f} s{gib:6.2f} GiB  {device}"


@dataclasses.dataclass(frozen=True)
class Scale:
    work: tuple[str, ...] = ("ceiling", "monge")
    """Any of ceiling, monge and floor."""
    norm: tuple[str, ...] = tuple(RADII)
    """Any of linf, l2 and l1."""
    size: int = 6000
    """Images of each class."""
    data_dir: Path | None = None
    """The folder of the four IDX files. Debian's is the default."""


def main(options: Scale) -> None:
    print(f"jax {jax.__version__}, {options.size:,} images of each of the classes {CLASSES}")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for work in options.work:
            for norm in options.norm:
                for radius in RADII[norm]:
                    case = pool.submit(measure, work, norm, radius, options.size, options.data_dir)
                    print(case.result(), flush=True)


if __name__ == "__main__":
    main(tyro.cli(Scale))
