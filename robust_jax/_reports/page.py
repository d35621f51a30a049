"""A command's report, for the terminal and as a self-contained page that escapes all its text."""

import base64
import dataclasses
import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .._core.messages import printable
from .._store.files import write_bytes
from .figures import rendered, save_figure
from .tables import Table, as_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclasses.dataclass(frozen=True)
class Picture:
    """One that is `final` stays as it is while more is measured."""

    figure: Figure
    file: str
    description: str
    final: bool = True

    @property
    def wide(self) -> bool:
        """Whether its text could not be read if it were shrunk to a phone's width."""
        return self.figure.get_figwidth() > 6


@dataclasses.dataclass(frozen=True)
class Section:
    """The terminal gets the title, table and notes, if it is `printed`.

    Attributes:
        text_columns: How many of the table's first columns to align left.
        explanation: For a reader who is new to the figures. Words between ** are bold.
        links: The folders of other reports, by name.
    """

    title: str = ""
    table: Table | None = None
    text_columns: int = 0
    notes: Sequence[str] = ()
    explanation: str = ""
    picture: Picture | None = None
    links: dict[str, str] = dataclasses.field(default_factory=dict)
    printed: bool = True

    def text(self) -> str:
        lines = [as_text(self.table, self.text_columns)] if self.table else []
        lines += [filled(note, indent="  " if self.title else "") for note in self.notes]
        return "\n".join([self.title, *lines]).lstrip("\n") if self.printed and lines else ""


@dataclasses.dataclass(frozen=True)
class Report:
    """`news` gives what to print when a measure ends, by its name."""

    title: str
    headline: str
    conclusion: Sequence[str]
    sections: Sequence[Section]
    results: dict[str, Any]
    news: Callable[[str], str] | None = None

    def write(self, folder: Path) -> None:
        """Writes report.html, and beside it each figure that it embeds."""
        self._write(folder, lambda picture: save_figure(picture.figure, folder / picture.file))

    def write_unfinished(self, folder: Path, drawn: dict[str, bytes]) -> None:
        """Writes the page alone. `drawn` keeps its pictures for the next time."""

        def content(picture: Picture) -> bytes:
            if picture.file not in drawn:
                drawn[picture.file] = rendered(picture.figure)
            return drawn[picture.file]

        sections = [each for each in self.sections if not each.picture or each.picture.final]
        dataclasses.replace(self, sections=sections)._write(folder, content, unfinished=True)

    def _write(
        self, folder: Path, content: Callable[[Picture], bytes], unfinished: bool = False
    ) -> None:
        record = self.results["settings"] | self.results["versions"] | self.results["hardware"]
        settings = [["name", "value"], *([k, str(v)] for k, v in record.items() if v is not None)]
        page = _TEMPLATES.get_template("page.html").render(
            report=self,
            verdict=_paragraphs(self.conclusion),
            settings=settings,
            embedded=lambda picture: base64.b64encode(content(picture)).decode(),
            unfinished=unfinished,
        )
        write_bytes(folder / "report.html", page.encode(errors="replace"))

    def show(self, folder: Path, printed: Collection[str] = ()) -> None:
        """Leaves out the sections that were `printed` already."""
        texts = (section.text() for section in self.sections)
        blocks = [filled(self.headline), *(text for text in texts if text and text not in printed)]
        ending = [" ".join(self.conclusion), *(f"Note: {c}" for c in self.results["caveats"])]
        blocks += ["\n".join(map(filled, ending)), f"The report is {folder / 'report.html'}"]
        print("\n" + "\n\n".join(filter(None, blocks)))


def filled(text: str, indent: str = "") -> str:
    lines = textwrap.fill(printable(text), 88 - len(indent), break_on_hyphens=False)
    return textwrap.indent(lines, indent)


def _paragraphs(conclusion: Sequence[str]) -> list[str]:
    """The first sentence stands alone."""
    opening = re.split(r"(?<=\.) (?=[A-Z])", conclusion[0], maxsplit=1) if conclusion else []
    return [*opening, *conclusion[1:]]
