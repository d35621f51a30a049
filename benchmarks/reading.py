"""Times the readers on made-up files, a process for each: python -m benchmarks.reading."""

import concurrent.futures
import contextlib
import io
import multiprocessing
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import robust_jax as rj

from .harness import peak_mib

ROWS = 100_000, 1_000_000
STL_10 = 100_000, 96, 96, 3


def write(path: Path, rows: int) -> None:
    """A table has an ID, 20 numbers of which one has gaps, a category and the labels."""
    rng = np.random.default_rng(0)
    if path.suffix == ".npy":
        images = np.lib.format.open_memmap(path, "w+", np.uint8, (rows, *STL_10[1:]))
        for block in np.array_split(images, 100):
            block[:] = (
                rng.integers(0, 256, (len(block), 12, 12, 3), np.uint8).repeat(8, 1).repeat(8, 2)
            )
        return
    columns = {f"c{k}": pa.array(rng.normal(size=rows).round(4)) for k in range(19)}
    columns["gaps"] = pa.array(rng.normal(size=rows).round(4), mask=rng.random(rows) < 0.01)
    texts = {name: rng.choice([*"abcde"], rows) for name in ("colour", "label")}
    table = pa.table({"id": np.arange(rows), **columns, **texts})
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(table, path)


def measure(path: Path, rows: int) -> str:
    started = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        data = rj.load_dataset(path)
    line = f"{path.suffix:<9}{rows:>10,}{time.perf_counter() - started:6.1f} s{peak_mib():7.0f} MiB"
    if data.is_table:
        return line
    recipe = rj.recipes.get(None, data, steps=10)
    rj.train_encoder(jax.random.key(0), data.x_train, recipe.ball, **recipe.encoder)
    return f"{line}; after 10 steps {time.perf_counter() - started:.0f} s, {peak_mib():.0f} MiB"


def main() -> None:
    cases = [(suffix, rows) for suffix in (".csv", ".parquet") for rows in ROWS]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for suffix, rows in (*cases, (".npy", STL_10[0])):
            with tempfile.TemporaryDirectory() as scratch:
                pool.submit(write, path := Path(scratch, f"data{suffix}"), rows).result()
                print(pool.submit(measure, path, rows).result(), flush=True)


if __name__ == "__main__":
    main()
