"""robust-jax beside its peers, on the same weights and data: python -m benchmarks."""

import dataclasses
import os
import sys
import time
from pathlib import Path
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import tyro

import robust_jax as rj
from robust_jax._core.checks import check_count

from . import agreement, harness
from .cases import Cases

Name = Literal[
    "pgd",
    "mlp",
    "resnet",
    "vit",
    "accuracy",
    "step",
    "bfloat16",
    "features",
    "transport",
    "monge",
    "neighbours",
]

LEGEND = """\
Median time, compile time and peak host memory. Then our rate of work, or our speed-up over that
peer and its range. Last, what each side reached: for an attack, lower accuracy is better."""


def matmul_rate() -> float:
    """The most FLOP/s that JAX reaches here on a large float32 product."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    square, matrix = jax.jit(lambda a: a @ a), jnp.ones((side, side))
    times = []
    for _ in range(10):
        started = time.perf_counter()
        square(matrix).block_until_ready()
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)


@dataclasses.dataclass(frozen=True)
class Benchmarks:
    """Time robust-jax beside its peers, on Fashion-MNIST. Run it on an idle machine."""

    only: tuple[Name, ...] = get_args(Name)
    """The work to time."""
    rounds: int = 7
    """Timed runs of each side, after one that compiles. The slowest cases get two."""
    tenfold: bool = False
    """Run our side alone and once, at ten times the usual size."""
    quick: bool = False
    """Attack 100 images with AutoAttack and not 1,000, and skip the larger transport problem."""
    accelerator: bool = False
    """First check the accelerator's results against the CPU's. Implies --quick."""
    data_dir: Path | None = None
    """The folder of Fashion-MNIST's four files. Else Debian's are used, or they are downloaded."""

    def run(self) -> bool:
        """Whether the accelerator agreed, if it was checked."""
        check_count("--rounds", self.rounds)
        device, agreed = jax.devices()[0], True
        if self.accelerator and device.platform == "cpu":
            raise ValueError("JAX sees no accelerator. Install jax[cuda], or drop --accelerator.")
        cases = Cases(
            rj.load_dataset("fashion-mnist", self.data_dir), self.quick or self.accelerator
        )
        peak = matmul_rate()
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        print(
            f"JAX {jax.__version__} on {jax.device_count()} × {device.device_kind}, "
            f"{cores} CPU cores, matmul at {peak / 1e9:,.0f} GFLOP/s"
        )
        if self.accelerator:
            print("\nThe largest difference from the CPU")
            for work in (agreement.primitives, agreement.procedures):
                for line, agrees in agreement.compare(work, device):
                    print(line, flush=True)
                    agreed &= agrees
        print(f"\n{LEGEND}")
        for name in self.only:
            for case in getattr(cases, name)(10 if self.tenfold else 1):
                case = dataclasses.replace(case, sides=case.sides[: 1 if self.tenfold else None])
                found, missing = harness.measure(case, 1 if self.tenfold else self.rounds)
                notes = (f"  {line}" for line in missing)
                print("", *harness.lines(case, found, peak), *notes, sep="\n", flush=True)
        return agreed


if __name__ == "__main__":
    # The sides' processes share the accelerator, and must each compile for themselves.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    options = tyro.cli(
        Benchmarks, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,)
    )
    try:
        sys.exit(0 if options.run() else 1)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
