"""Telling each figure as soon as it is known."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._core.messages import say
from ..._reports.page import Report
from ..._store import hosts
from ..._store.files import plain
from .frame import Run


class Live:
    """Prints what a measure has found, and writes the report as far as it goes.

    `found` gives the figures so far, as results.json will have them, and `page` their report.
    """

    def __init__(
        self,
        run: Run,
        caveats: Sequence[str],
        found: Callable[[], dict[str, Any]],
        page: Callable[[dict[str, Any]], Report],
    ) -> None:
        self._run, self._caveats, self._found, self._page = run, caveats, found, page
        self._drawn: dict[str, bytes] = {}
        self.printed: list[str] = []

    def __call__(self, measure: str) -> None:
        page = self._page(plain({**self._found(), **self._run._record, "caveats": self._caveats}))
        page.write_unfinished(self._run.folder, self._drawn)
        if page.news and (news := page.news(measure)) and hosts.is_first():
            say(f"\n{news}" if self.printed else news)
            self.printed.append(news)
