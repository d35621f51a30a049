"""Running a command or a script: parsing, hosts, exit codes and Ctrl-C."""

import contextlib
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import tyro

from .._messages import InputError, TrainingError, naming_flags

CONFIG = (tyro.conf.FlagCreatePairsOff,)

_INTERRUPTED, _MESSAGE = 130, "\nInterrupted. The same command resumes."
_GRACE = 1.2  # Seconds for the work to save a checkpoint and stop by itself.


def run_script(flags: type[Any]) -> NoReturn:
    """Runs a script as the commands run, and exits.

    It parses the command line into the dataclass `flags`, joins any other hosts, keeps compiled
    programs, and calls the dataclass's `run()`. A field's docstring is its flag's help.

    An `InputError` or `OSError` prints one line and exits with 2, a `TrainingError` with 1, and
    Ctrl-C with 130 within two seconds. Any other error shows its traceback.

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
    with _watching_for_interrupts():
        try:
            code = work()
        except KeyboardInterrupt:  # While the flags were parsed.
            code = _INTERRUPTED
        if code == _INTERRUPTED:
            _end()
    raise SystemExit(code)


def _end() -> NoReturn:
    """At once, since XLA's threads can crash an orderly exit. Every write is atomic."""
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        sys.stdout.flush()
    os._exit(_INTERRUPTED)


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
                if received[0] == signal.SIGINT and not finished.wait(_GRACE):
                    print(_MESSAGE, file=sys.stderr, flush=True)
                    _end()

    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(told.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        finished.set()
        told.close()


def exit_code(work: Callable[[], None]) -> int:
    """0 for success, 2 for bad input, 1 for a run that failed and 130 for an interrupted one."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may lack ± or a label's letters.
    try:
        from .._store import cache, hosts

        cache.keep_compiled_programs()
        hosts.join()
        shown = sys.stdout if hosts.is_first() else io.StringIO()
        with naming_flags(), contextlib.redirect_stdout(shown):
            work()
    except (InputError, OSError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except MemoryError as error:
        print(
            f"error: Memory ran out ({error}). Keep fewer examples, or use --size.", file=sys.stderr
        )
        return 2
    except KeyboardInterrupt:
        print(_MESSAGE, file=sys.stderr, flush=True)
        return _INTERRUPTED
    return 0
