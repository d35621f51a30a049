"""What the user is told: errors, notes and progress."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

Progress = Callable[[int, int], None]

_IN_COMMAND = contextvars.ContextVar("in_command", default=False)


class InputError(ValueError):
    """An argument, flag or file that cannot be used. The message names the cause and the fix.

    A command prints it as one line and exits with 2.
    """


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


def note(text: str) -> None:
    """Tells the user of a choice made for them."""
    print(text, file=sys.stderr)


class Bar:
    """A `Progress` on stderr. It closes when the work is done, or on leaving a `with` block."""

    def __init__(self, label: str, quiet: bool = False) -> None:
        from tqdm import tqdm

        self._bar = tqdm(
            desc=label,
            total=1,
            bar_format="{desc:<45}{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}",
            mininterval=0.2 if sys.stderr.isatty() else 15,  # Keeps log files short.
            miniters=0,
            disable=quiet,
        )

    def __call__(self, done: int, total: int) -> None:
        self._bar.total = total
        self._bar.update(done - self._bar.n)
        if done >= total:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()
