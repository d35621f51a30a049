"""Two jobs at a time on a CPU.

Compiling uses one core, and so do the small products of a small network. A second job fills the
other. Results come in the jobs' order, and are those that one job at a time would give.
"""

import contextlib
import contextvars
import dataclasses
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import jax

# Tracing holds Python's lock and each job has its own memory, so a third would gain little.
_LANES = 2
_STOPS: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar(
    "stops", default=()
)


@dataclasses.dataclass(frozen=True)
class Job:
    """`after` has the places of the jobs that must end first. One at a time, they go in order."""

    work: Callable[[], Any]
    after: Collection[int] = ()


def has_room() -> bool:
    """Several devices must all meet their programs in one order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return jax.default_backend() == "cpu" and jax.device_count() == 1 and (cores or 1) > 1


def stop_if_asked() -> None:
    """A job that is no longer wanted ends as on Ctrl-C, and so saves its checkpoint."""
    if any(stop.is_set() for stop in _STOPS.get()):
        raise KeyboardInterrupt


@contextlib.contextmanager
def in_order(jobs: Sequence[Job], together: bool) -> Iterator[Iterator[Any]]:
    """The jobs' results. Leaving the block stops those that are left.

    `together` is only for our own models. Another thread sees none of JAX's contexts, and a user's
    code may not bear being traced twice at once.
    """
    if not (together and has_room()):
        yield (job.work() for job in jobs)
        return
    queue = _Queue(jobs)
    contexts = (contextvars.copy_context() for _ in range(_LANES))
    threads = [threading.Thread(target=each.run, args=[queue.serve]) for each in contexts]
    try:
        for thread in threads:
            thread.start()
        yield (result.result() for result in queue.results)
    finally:
        queue.close()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


class _Queue:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, self.waiting = jobs, [*range(len(jobs))]
        self.results: list[Future[Any]] = [Future() for _ in jobs]
        self.changed, self.stop = threading.Condition(), threading.Event()

    def serve(self) -> None:
        _STOPS.set((*_STOPS.get(), self.stop))
        while (place := self._next()) is not None:
            try:
                self.results[place].set_result(self.jobs[place].work())
            except BaseException as error:
                with self.changed:
                    self.waiting = [each for each in self.waiting if each < place]
                self.results[place].set_exception(error)
            with self.changed:
                self.changed.notify_all()

    def _next(self) -> int | None:
        with self.changed:
            while self.waiting:
                for place in self.waiting:
                    if all(self.results[each].done() for each in self.jobs[place].after):
                        self.waiting.remove(place)
                        return place
                self.changed.wait()
        return None

    def close(self) -> None:
        self.stop.set()
        with self.changed:
            self.waiting = []
            self.changed.notify_all()
