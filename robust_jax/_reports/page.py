"""A command's report, for the terminal and as a self-contained page that escapes all its text."""

import base64
import dataclasses
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .._store.files import write_bytes
from .figures import save_figure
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
    figure: Figure
    file: str
    description: str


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


@dataclasses.dataclass(frozen=True)
class Report:
    title: str
    headline: str
    conclusion: Sequence[str]
    sections: Sequence[Section]
    results: dict[str, Any]

    def write(self, folder: Path) -> None:
        """Writes report.html, and beside it each figure that it embeds."""

        def embedded(picture: Picture) -> str:
            return base64.b64encode(save_figure(picture.figure, folder / picture.file)).decode()

        record = self.results["settings"] | self.results["versions"] | self.results["hardware"]
        settings = [["name", "value"], *([k, str(v)] for k, v in record.items() if v is not None)]
        template = _TEMPLATES.get_template("page.html")
        page = template.render(report=self, settings=settings, embedded=embedded)
        write_bytes(folder / "report.html", page.encode(errors="replace"))

    def show(self, folder: Path) -> None:
        blocks = [_filled(self.headline)]
        for section in self.sections:
            lines = [as_text(section.table, section.text_columns)] if section.table else []
            lines += [_filled(note, indent="  " if section.title else "") for note in section.notes]
            if section.printed and lines:
                blocks.append("\n".join([section.title, *lines]).lstrip("\n"))
        ending = [" ".join(self.conclusion), *(f"Note: {c}" for c in self.results["caveats"])]
        blocks += ["\n".join(map(_filled, ending)), f"The report is {folder / 'report.html'}"]
        print("\n" + "\n\n".join(blocks))


def _filled(text: str, indent: str = "") -> str:
    return textwrap.indent(textwrap.fill(text, 88 - len(indent), break_on_hyphens=False), indent)
