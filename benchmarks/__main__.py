"""robust-jax beside its peers, on the same weights and data: python -m benchmarks."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Literal, get_args

import jax
import tyro

import robust_jax as rj
from robust_jax._core.checks import check_count, check_positive

from . import accelerator, harness, peaks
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
    "branching",
    "sinkhorn",
    "neighbours",
]

LEGEND = """\
Median time, compile time and peak host memory. Then our rate of work, or our speed-up over that
peer and its range. Last, what each side reached: for an attack, lower accuracy is better."""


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
    """In place of the rest: check an accelerator, time it, and train at the paper's budget."""
    rehearse: bool = False
    """Do that at a small size, on a CPU too."""
    minutes: float = 9
    """With those, when to stop. The same command goes on."""
    out: Path | None = None
    """With those, the folder: by default runs/accelerator, or runs/rehearsal."""
    data_dir: Path | None = None
    """The folder of Fashion-MNIST's four files. Else Debian's are used, or they are downloaded."""

    def run(self) -> int:
        """The exit code."""
        check_count("--rounds", self.rounds)
        if self.accelerator or self.rehearse:
            os.environ["ROBUST_JAX_MIRROR"] = "off"
            out = self.out or Path("runs", "rehearsal" if self.rehearse else "accelerator")
            pieces = accelerator.Pieces(out.expanduser(), self.data_dir, self.rehearse)
            return pieces.run(check_positive("--minutes", self.minutes))
        cases = Cases(rj.load_dataset("fashion-mnist", self.data_dir), self.quick)
        device, peak = jax.devices()[0], peaks.measured()
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        print(
            f"JAX {jax.__version__} on {jax.device_count()} × {device.device_kind}, "
            f"{cores} CPU cores, matmul at {peak.flops / 1e9:,.0f} GFLOP/s"
        )
        print(f"\n{LEGEND}")
        for name in self.only:
            for case in getattr(cases, name)(10 if self.tenfold else 1):
                case = dataclasses.replace(case, sides=case.sides[: 1 if self.tenfold else None])
                found, missing = harness.measure(case, 1 if self.tenfold else self.rounds)
                notes = (f"  {line}" for line in missing)
                print("", *harness.lines(case, found, peak), *notes, sep="\n", flush=True)
        return 0


if __name__ == "__main__":
    # The sides' processes share the accelerator, and must each compile for themselves.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    options = tyro.cli(
        Benchmarks, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,)
    )
    try:
        sys.exit(options.run())
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
