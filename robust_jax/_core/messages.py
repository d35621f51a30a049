"""What the user is told: errors, notes and progress."""

import contextlib
import contextvars
import importlib
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

Progress = Callable[[int, int], None]

_PARTS = 10_000
_FIRST_LINE, _LONGEST_WAIT = 60, 900  # Seconds, for progress in a file.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_IN_COMMAND = contextvars.ContextVar("in_command", default=False)


class InputError(ValueError):
    """An argument, flag or file that cannot be used. The message names the cause and the fix.

    A command prints it as one line and exits with 2.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class Doubt(RuntimeWarning):
    """A warning of ours. The commands put these in their reports, and show only other warnings."""


class TrainingError(RuntimeError):
    """Training diverged, or ended in an encoder that keeps no information.

    Attributes:
        encode: After a collapse, the useless encoder, for a comparison that must still score it.
            Otherwise None.
        trained: The `TrainedEncoder` that `encode` belongs to, or None.
    """

    encode: Callable[..., Any] | None = None
    trained: Any = None


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    token = _IN_COMMAND.set(True)
    try:
        yield
    finally:
        _IN_COMMAND.reset(token)


def flag(name: str, value: object = None, *, argument: str | None = None) -> str:
    """An option as this user would write it: --test-data in a command, test_data= in Python."""
    if _IN_COMMAND.get():
        return f"--{name.replace('_', '-')}{'' if value is None else f' {value}'}"
    return argument or f"{name}={'' if value is None else repr(value)}"


def needs(module: str, extra: str) -> Any:
    """Imports a module that only this optional extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            f"This needs {module}. In the clone of robust-jax, run: pip install '.[{extra}]'"
        ) from None


def printable(text: str) -> str:
    """With the characters that a terminal would obey spelled out. A label may hold any."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def listed(names: Iterable[object], most: int = 8) -> str:
    texts = [*map(str, names)]
    return ", ".join(texts if len(texts) <= most else [*texts[:most], "..."])


def note(text: str) -> None:
    """Tells the user of a choice made for them."""
    print(printable(text), file=sys.stderr)


def say(text: str) -> None:
    """Prints a result at once, above any progress bar."""
    from tqdm import tqdm

    with tqdm.external_write_mode():
        print(printable(text), flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Stages:
    """Shares one `Progress` among stages of the given weights. `stages[k]` reports on the kth."""

    def __init__(self, progress: Progress | None, weights: Sequence[float]) -> None:
        self._progress, self._weights, self._done = progress, weights, 0

    def __getitem__(self, stage: int) -> Progress:
        def report(done: int, total: int) -> None:
            reached = sum(self._weights[:stage]) + self._weights[stage] * done / total
            ended = done >= total and stage == len(self._weights) - 1
            share = _PARTS if ended else min(int(_PARTS * reached / sum(self._weights)), _PARTS - 1)
            if self._progress and share > self._done:
                self._done = share
                self._progress(share, _PARTS)

        return report


class Bar:
    """A `Progress` on stderr. It closes when the work is done, or on leaving a `with` block.

    A file gets a plain line when the work is done, and ever fewer while it goes on.
    """

    def __init__(self, label: str, quiet: bool = False) -> None:
        from tqdm import tqdm

        drawn = sys.stderr.isatty()
        self._bar = tqdm(
            desc=printable(label),
            total=1,
            bar_format="{desc:<45}{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}",
            mininterval=0.2,
            miniters=0,
            smoothing=0,
            disable=quiet or not drawn,
        )
        self._whole, self._label, self._share = label, label, 0.0
        self._plain, self._started = not (quiet or drawn), time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._log if self._plain else self._tick, daemon=True).start()

    def _tick(self) -> None:
        """Keeps the clock running through a long step, or while one compiles."""
        while not self._closed.wait(1):
            self._bar.update(0)

    def _log(self) -> None:
        wait = _FIRST_LINE
        while not self._closed.wait(wait):
            note(f"{self._label}: {self._share:.0%} after {self._elapsed()}")
            wait = min(2 * wait, _LONGEST_WAIT)

    def _elapsed(self) -> str:
        return duration(time.monotonic() - self._started)

    def describe(self, label: str) -> None:
        self._label = label
        self._bar.set_description_str(printable(label), refresh=False)

    def __call__(self, done: int, total: int) -> None:
        self._bar.total, self._share = total, done / max(total, 1)
        self._bar.update(done - self._bar.n)
        if done >= total:
            if self._plain and not self._closed.is_set():
                note(f"{self._whole}: done in {self._elapsed()}")
            self.__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._closed.set()
        self._bar.close()
