"""What branching proves of a published network: python -m benchmarks.branching FILE."""

import time
from pathlib import Path

import numpy as np
import tyro
from jax.tree_util import Partial

import robust_jax as rj

from .published import images_of, layers_of, network


def main(file: Path, /, branches: int | None = None, radius: float = 0.3) -> None:
    """Times include attacks and compiling.

    Args:
        file: A network and its examples, as benchmarks/published.py describes.
        branches: The most sub-problems for one example, if not the default.
        radius: In L∞, unless the file has a `radius` for each example.
    """
    arrays = dict(np.load(file))
    model, x, y = Partial(network, layers_of(arrays)), images_of(arrays), arrays["y"]
    radii, found = arrays.get("radius", np.full(len(x), radius)), []
    started, worked = time.perf_counter(), time.process_time()
    for each in np.unique(radii):
        own, ball = radii == each, rj.Ball("linf", each, bounds=(0, 1))
        found.append(rj.certified_accuracy(model, x[own], y[own], ball, branches=branches))
    seconds, busy = time.perf_counter() - started, time.process_time() - worked
    proved, broken, spent = (
        np.concatenate([getattr(each, name) for each in found])
        for name in ("proved", "broken", "spent")
    )
    print(f"{proved.sum()} proved, {broken.sum()} broken and {(~proved & ~broken).sum()} open")
    for most in (0, 512):
        print(f"{(proved & (spent <= most)).sum()} were proved within {most:,} sub-problems")
    print(f"{spent.sum():,} sub-problems in {seconds:.0f} s, and {busy:.0f} s of processor time")
    print(f"{spent.sum() / busy:.0f} sub-problems for each second of that")


if __name__ == "__main__":
    tyro.cli(main)
