"""Checks, timings and the paper's full training, in pieces: python -m benchmarks --accelerator.

Each piece has a process of its own, so that one that fails or runs out of time spoils no other.
"""

import contextlib
import dataclasses
import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import tyro

import robust_jax as rj
from robust_jax._backend.cpu import for_any_device

from . import agreement, harness, peaks
from .cases import Cases

CHECKS = "primitives", "certificates", "models", "procedures"
TIMINGS = "pgd_in_torch", "step", "counted_accuracy", "branching", "sinkhorn"
PAPER = "paper"
FAILED, UNFINISHED = 1, 3

_LEAST_SECONDS = 60  # With less left, no piece is begun.
_TABLE = "--data fashion-mnist --preset paper --encoders local --trainings standard robust"
_TABLE += " --heads mlp --seeds 0"
_REHEARSED = "--steps 3 --head-steps 3 --batch-size 8 --width 8 --images 16"


class _Failed(Exception):
    """A piece's process did."""


@dataclasses.dataclass(frozen=True)
class Pieces:
    out: Path
    data_dir: Path | None
    rehearse: bool

    def run(self, minutes: float) -> int:
        """The exit code."""
        device, ends = jax.devices()[0], time.monotonic() + 60 * minutes
        if device.platform == "cpu" and not self.rehearse:
            raise ValueError(
                "JAX sees no accelerator. Install '.[cuda-torch]' or '.[tpu]', or give --rehearse."
            )
        settings = {"command": "accelerator", "rehearse": self.rehearse}
        settings["device"] = device.device_kind
        print(f"JAX {jax.__version__} on {jax.device_count()} × {device.device_kind}")
        if self.rehearse:
            print(
                "This is a rehearsal at a small size. Its figures say nothing of any accelerator."
            )
        failed, begun, left = [], False, ""
        with rj.open_run(self.out, settings) as run:
            for name in (*CHECKS, *TIMINGS, PAPER):
                if name == TIMINGS[0]:
                    rj.load_dataset("fashion-mnist", self.data_dir)  # One error, if it is missing.
                started = time.monotonic()
                try:
                    text = run.once(name, functools.partial(self._apart, name, ends, begun))
                except _Failed as error:
                    text = f"{name} FAILED, and will be tried again:\n{error}"
                except subprocess.TimeoutExpired:
                    left = "The same command goes on from here."
                    if not begun and name != PAPER:
                        left = f"Raise --minutes, since {name} needs more than {minutes:g}."
                    break
                begun |= time.monotonic() - started > 1
                run.results[name] = text
                failed += [name] * ("DIFFERS" in text or "FAILED" in text)
                print(f"\n{text}", flush=True)
        print(f"\nThe figures so far are in {self.out / 'results.json'}")
        if left:
            print(f"Time is up. {left}")
        if failed:
            print(f"Look again at: {', '.join(failed)}.")
        return FAILED if failed else UNFINISHED * bool(left)

    def _apart(self, name: str, ends: float, begun: bool) -> str:
        seconds = ends - time.monotonic()
        if begun and seconds < _LEAST_SECONDS:
            raise subprocess.TimeoutExpired(name, seconds)
        print(f"Running {name}...", file=sys.stderr, flush=True)
        words, environment = ["benchmarks.accelerator", name, *["--rehearse"] * self.rehearse], {}
        if name == PAPER:
            words = ["experiments.representations", *_TABLE.split(), "--out", str(self.out / PAPER)]
            words += _REHEARSED.split() * self.rehearse
            environment = {"JAX_ENABLE_COMPILATION_CACHE": "true"}  # It starts many times.
        words += ["--data-dir", str(self.data_dir)] * bool(self.data_dir)
        with subprocess.Popen(
            [sys.executable, "-m", *words],
            stdout=subprocess.PIPE,
            env=os.environ | environment,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                printed = process.communicate(timeout=seconds)[0]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)  # Training saves its checkpoint.
        if process.returncode:
            raise _Failed(f"  It ended with code {process.returncode}, and its error is above.")
        return printed.strip()


def piece(name: str, /, data_dir: Path | None = None, rehearse: bool = False) -> None:
    """Runs one check or timing."""
    device = jax.devices()[0]
    if name in CHECKS:
        print(f"The largest difference from the CPU: {name}")
        # A rehearsal takes an accelerator's batches and forms, on the CPU.
        there = for_any_device() if device.platform == "cpu" else jax.default_device(device)
        print(*(line for line, _ in agreement.compare(getattr(agreement, name), there)), sep="\n")
        return
    cases, peak = Cases(rj.load_dataset("fashion-mnist", data_dir), quick=False), peaks.measured()
    for case in getattr(cases, name)(1 / 16 if rehearse else 1):
        found, missing = harness.measure(case, 2 if rehearse else 7)
        print(*harness.lines(case, found, peak), *(f"  {line}" for line in missing), sep="\n")


if __name__ == "__main__":
    tyro.cli(piece)
