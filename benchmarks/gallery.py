"""The time and memory of `robust_retrieval` as the gallery grows: python -m benchmarks.gallery."""

import numpy as np
import tyro

from . import harness
from .harness import Case, Side, Work

WIDTH, QUERIES = 512, 32


def prepare(items: int) -> Work:
    """The queries are noisy copies of items, and are their own codes."""
    import jax

    import robust_jax as rj

    rng = np.random.default_rng(0)
    gallery = rng.standard_normal((items, WIDTH), np.float32)
    queries = gallery[:QUERIES] + rng.standard_normal((QUERIES, WIDTH), np.float32)
    encode = jax.tree_util.Partial(jax.numpy.multiply, np.float32(1))
    ball = rj.Ball("linf", 0.7, bounds=None)
    return lambda: rj.robust_retrieval(jax.random.key(0), encode, queries, gallery, ball).robust


def main(sizes: tuple[int, ...] = (100_000, 1_000_000)) -> None:
    for items in sizes:
        title = f"{items:,} codes of {WIDTH}, which take {items * WIDTH * 4 / 2**20:,.0f} MiB"
        case = Case(
            title, (items,), (Side("robust-jax", prepare),), "{:.0%} hold".format, slow=True
        )
        print(*harness.lines(case, harness.measure(case, 1)[0]), sep="\n", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
