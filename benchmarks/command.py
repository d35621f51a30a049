"""The time and peak memory of a whole command: python -m benchmarks.command "train --steps 500".

Several checkouts take turns, each with a cold cache.
"""

import dataclasses
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro


@dataclasses.dataclass(frozen=True)
class Command:
    words: tyro.conf.Positional[str]
    """What follows robust-jax, without --out. Paths must be absolute."""
    checkouts: tuple[Path, ...] = (Path(__file__).parents[1],)
    """The folders whose robust_jax is run."""


def measure(words: str, checkout: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "robust_jax", *shlex.split(words)]
        command += ["--out", f"{scratch}/run"]
        env, started = {**os.environ, "JAX_COMPILATION_CACHE_DIR": scratch}, time.perf_counter()
        with Path(scratch, "log").open("w") as log:
            process = subprocess.Popen(command, cwd=checkout, env=env, stdout=log, stderr=log)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if process.returncode:
            return f"{checkout} failed: {Path(scratch, 'log').read_text()[-500:]}"
        heads = json.loads(Path(scratch, "run/results.json").read_text()).get("accuracy") or {}
    found = heads.get("robust", {}).get("mlp", {})
    accuracy = " / ".join(
        f"{100 * found[name]:.1f}" for name in ("clean", "pgd", "robust") if found
    )
    busy = f"{usage.ru_utime + usage.ru_stime:.0f} s of processor time"
    return f"{checkout}: {seconds:.0f} s, {busy}, {usage.ru_maxrss / 2**20:.2f} GiB  {accuracy}"


def main(options: Command) -> None:
    for checkout in options.checkouts:
        print(measure(options.words, checkout), flush=True)


if __name__ == "__main__":
    main(tyro.cli(Command))
