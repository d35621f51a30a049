"""Timing contenders in turn. Each has a process of its own, so memory and threads are its own."""

import contextlib
import dataclasses
import multiprocessing
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# Does the job once, and returns its result on the host.
Work = Callable[[], Any]

_work: Work  # In a contender's process.


@dataclasses.dataclass(frozen=True)
class Side:
    """`prepare(*case.inputs)` is not timed. `target` is the speed-up we aim for over this peer."""

    name: str
    prepare: Callable[..., Work]
    target: float | None = None


@dataclasses.dataclass(frozen=True)
class Peak:
    """For each second: operations of a large product, also at full precision, and bytes read."""

    flops: float
    exact_flops: float
    reads: float


@dataclasses.dataclass(frozen=True)
class Case:
    """Ours is the first side. `judge` words the quality of any side's result.

    `flops` counts the matrix products of one run of ours, as if no convolution skipped any, which
    are `exact` if they run at full precision. Work that waits on memory counts the bytes that it
    `reads`. With `alike`, the peers do the same work.
    A `slow` case has two rounds at most. Its first run counts as one if it compiled nothing, or,
    less the compiling, if it has no peer.
    """

    title: str
    inputs: tuple[Any, ...]
    sides: tuple[Side, ...]
    judge: Callable[[Any], str]
    flops: float | None = None
    slow: bool = False
    exact: bool = False
    reads: float | None = None
    alike: bool = False


@dataclasses.dataclass
class Measured:
    side: Side
    first: float
    compiling: float
    quality: str
    seconds: list[float] = dataclasses.field(default_factory=list)
    peak_mib: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def _prepare(prepare: Callable[..., Work], inputs: tuple[Any, ...]) -> None:
    global _work
    _work = prepare(*inputs)


def _run() -> tuple[float, Any]:
    started = time.perf_counter()
    result = _work()
    return time.perf_counter() - started, result


def _run_first() -> tuple[float, float, Any]:
    """Also the seconds that JAX reports for tracing, lowering and compiling."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start: float, end: float, **_: Any) -> None:
        if "/compile/" in event:
            spans.append((start, end))

    if jax := sys.modules.get("jax"):
        jax.monitoring.register_event_time_span_listener(listen)
    seconds, result = _run()
    return seconds, covered(spans), result


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of their union, since a function is traced within its caller's span."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(end, reached)
    return total


def peak_mib() -> float:
    # On Linux getrusage would include the parent's peak.
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(case: Case, rounds: int) -> tuple[list[Measured], list[str]]:
    """The sides that ran, and a line for each peer that is not installed."""
    context, missing = multiprocessing.get_context("spawn"), []
    with contextlib.ExitStack() as stack:
        running: list[tuple[ProcessPoolExecutor, Measured]] = []
        for side in case.sides:
            pool = stack.enter_context(ProcessPoolExecutor(1, context))
            try:
                pool.submit(_prepare, side.prepare, case.inputs).result()
            except ModuleNotFoundError as error:
                if not running:
                    raise
                missing.append(f"{side.name} needs {error.name}: pip install -e '.[peers]'")
                continue
            first, compiling, result = pool.submit(_run_first).result()
            running.append((pool, Measured(side, first, compiling, case.judge(result))))
        for number in range(min(rounds, 2) if case.slow else rounds):
            for pool, found in running:
                time.sleep(0.05)  # The last side's threads spin for a while.
                if case.slow and not number and (len(running) == 1 or not found.compiling):
                    found.seconds.append(found.first - found.compiling)
                else:
                    found.seconds.append(pool.submit(_run).result()[0])
        for pool, found in running:
            found.peak_mib = pool.submit(peak_mib).result()
    return [found for _, found in running], missing


def ratios(ours: Measured, peer: Measured) -> list[float]:
    """Round by round, so that a slow spell of the machine falls on both."""
    return [theirs / own for own, theirs in zip(ours.seconds, peer.seconds, strict=True)]


def _rate(case: Case, seconds: float, peak: Peak) -> str:
    if case.reads:
        rate = case.reads / seconds
        return f"{rate / 1e9:,.0f} GB/s, {rate / peak.reads:.0%} of reading"
    if case.flops:
        rate, most = case.flops / seconds, peak.exact_flops if case.exact else peak.flops
        return f"{rate / 1e9:,.0f} GFLOP/s, {rate / most:.0%} of matmul"
    return ""


def lines(case: Case, found: list[Measured], peak: Peak | None = None) -> list[str]:
    ours, out = found[0], [case.title]
    for each in found:
        notes = [_rate(case, each.median, peak)] if peak and (each is ours or case.alike) else []
        if each is not ours:
            ratio = ratios(ours, each)
            median = statistics.median(ratio)
            notes.append(f"{median:.2f}× ({min(ratio):.2f} to {max(ratio):.2f})")
            if target := each.side.target:
                notes.append(f"target {target:g}× {'met' if median >= target else 'MISSED'}")
        note = ", ".join(filter(None, notes)) + "  "
        out.append(
            f"  {each.side.name:<24}{each.median:9.4f} s  compile{each.compiling:5.1f} s"
            f"{each.peak_mib:7.0f} MiB  {note:<44}{each.quality}"
        )
    return out
