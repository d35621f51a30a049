"""Running a command or a script: parsing, hosts, exit codes and Ctrl-C."""

import contextlib
import gc
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import tyro

from .._core.messages import InputError, TrainingError, naming_flags, printable
from .._store import UNFINISHED

CONFIG = (tyro.conf.FlagCreatePairsOff,)

_INTERRUPTED, _TERMINATED = 130, 143
_MESSAGE = "\nInterrupted. The same command resumes."
_GRACE = 1.2  # Seconds for the work to save a checkpoint and stop by itself.


def run_script(flags: type[Any]) -> NoReturn:
    """Runs a script as the commands run, and exits.

    It parses the command line into the dataclass `flags`, joins any other hosts, keeps compiled
    programs, and calls the dataclass's `run()`. A field's docstring is its flag's help.

    An `InputError` or `OSError` prints one line and exits with 2, a `TrainingError` with 1, and
    Ctrl-C with 130, or SIGTERM with 143, within two seconds. Any other error shows its traceback.

    Examples:
        >>> import dataclasses
        >>> @dataclasses.dataclass(frozen=True)
        ... class Count(rj.DataFlags):
        ...     def run(self):
        ...         print(self.load().classes)
        >>> rj.run_script(Count)  # With no flags, on the digits.
        Traceback (most recent call last):
        SystemExit: 0
    """
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    program = f"python -m {spec.name}" if spec else None
    leave(lambda: exit_code(tyro.cli(flags, prog=program, config=CONFIG).run))


def leave(work: Callable[[], int]) -> NoReturn:
    """Ends the process with the code that `work` returns."""
    gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and few of them in cycles.
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with _watching_for_interrupts():
        try:
            code = work()
        except KeyboardInterrupt as stop:  # While the flags were parsed.
            code = _code_of(stop)
        if code in (_INTERRUPTED, _TERMINATED):
            _end(code)
    raise SystemExit(code)


def _terminate(*_: object) -> NoReturn:
    """SIGTERM ends the work as Ctrl-C does, so that it saves its checkpoint and tidies up."""
    raise KeyboardInterrupt(_TERMINATED)


def _code_of(stop: KeyboardInterrupt) -> int:
    return _TERMINATED if stop.args == (_TERMINATED,) else _INTERRUPTED


def _end(code: int) -> NoReturn:
    """At once, since XLA's threads can crash an orderly exit. Every write is atomic."""
    for path in [*UNFINISHED]:
        with contextlib.suppress(OSError):
            path.unlink()
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        sys.stdout.flush()
    os._exit(code)


@contextlib.contextmanager
def _watching_for_interrupts() -> Iterator[None]:
    """Python sees Ctrl-C only between calls, and compiling or solving is one long call."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    listening, told = socket.socketpair()
    told.setblocking(False)
    finished = threading.Event()

    def watch() -> None:
        with listening:
            while received := listening.recv(1):
                if received[0] in (signal.SIGINT, signal.SIGTERM) and not finished.wait(_GRACE):
                    print(_MESSAGE, file=sys.stderr, flush=True)
                    _end(128 + received[0])

    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(told.fileno())
    handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
        signal.set_wakeup_fd(before)
        finished.set()
        told.close()


class _Printable:
    """A stream that spells out what a terminal would obey."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def exit_code(work: Callable[[], None]) -> int:
    """0 for success, 2 for bad input, 1 for a run that failed and 130 for an interrupted one."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may lack ± or a label's letters.
    try:
        from .._store import cache, hosts

        cache.keep_compiled_programs()
        hosts.join()
        shown: Any = _Printable(sys.stdout) if hosts.is_first() else io.StringIO()
        with naming_flags(), contextlib.redirect_stdout(shown):
            work()
    except (InputError, OSError, TrainingError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except MemoryError as error:
        print(
            f"error: Memory ran out ({error}). Keep fewer examples, or use --size.", file=sys.stderr
        )
        return 2
    except KeyboardInterrupt as stop:
        print(_MESSAGE, file=sys.stderr, flush=True)
        return _code_of(stop)
    return 0
