"""Progress on stderr."""

import contextlib
import sys
from collections.abc import Iterator

from tqdm import tqdm

from .._training.loop import Progress
from . import hosts


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    layout = "{desc:<45}{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}"
    # Redrawing rarely keeps log files short.
    interval = 0.2 if sys.stderr.isatty() else 15
    quiet = not hosts.is_first()
    with tqdm(
        desc=label, total=1, bar_format=layout, mininterval=interval, miniters=0, disable=quiet
    ) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
