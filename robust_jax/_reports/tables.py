"""A table of text cells, for a terminal, a spreadsheet or a paper. Its first row is the header."""

import csv
import io
import re
import textwrap
from typing import Any

from tabulate import tabulate

from .._core.messages import printable

Table = list[list[str]]

_FIGURE = re.compile(r"[+-]?\d[\d.,]*(e[+-]?\d+)?( ± [\d.]+)?[*%]?")
# What tabulate leaves as it is. After a row's end, [ and * would be taken for options.
_LATEX = str.maketrans(
    {"±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "|": "$|$", "[": "{[}", "*": "{*}"}
)


def without_empty_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [*map(list, zip(*columns, strict=True))]


def _tabulated(table: Table, text_columns: int, style: str) -> str:
    header, *body = ([printable(cell).replace("\n", " ") for cell in row] for row in table)
    aligns = ["left" if i < text_columns else "right" for i in range(len(header))]
    options: Any = {"disable_numparse": True, "preserve_whitespace": True}
    return tabulate(body, header, style, colalign=aligns if body else None, **options)


def as_text(table: Table, text_columns: int = 0) -> str:
    return textwrap.indent(_tabulated(table, text_columns, "plain"), "  ")


def as_csv(table: Table) -> str:
    def cell(text: str) -> str:
        text = text.strip()
        # A spreadsheet would run such a cell as a formula.
        formula = text.startswith(tuple("=+-@")) and not _FIGURE.fullmatch(text)
        return f"'{text}" if formula else text

    csv.writer(file := io.StringIO()).writerows([*map(cell, row)] for row in table)
    return file.getvalue()


def as_latex(table: Table, text_columns: int) -> str:
    """A tabular that needs the booktabs package."""
    text = _tabulated(table, text_columns, "latex_booktabs").translate(_LATEX)
    return re.sub(r"(?<= )-(?=\d)", "$-$", re.sub(" +", " ", text)) + "\n"
