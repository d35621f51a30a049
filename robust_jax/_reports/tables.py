"""A table of text cells, for a terminal, a spreadsheet or a paper. Its first row is the header."""

import csv
import io
import re
import textwrap

from .._messages import printable

Table = list[list[str]]

_FIGURE = re.compile(r"[+-]?\d[\d.,]*(e[+-]?\d+)?( ± [\d.]+)?[*%]?")
_LATEX = str.maketrans(
    {
        **{mark: rf"\{mark}" for mark in "#$%&_{}"},
        **{mark: f"${mark}$" for mark in "<>|"},
        **{mark: f"{{{mark}}}" for mark in "[*"},  # After the last row's \\ they would be options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "²": "$^2$",
        "\n": " ",
    }
)


def as_text(table: Table, text_columns: int = 0) -> str:
    table = [[*map(printable, row)] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligns = ["<" if i < text_columns else ">" for i in range(len(widths))]
    layout = "   ".join(f"{{:{a}{w}}}" for a, w in zip(aligns, widths, strict=True))
    return "\n".join(f"  {layout.format(*row)}".rstrip() for row in table)


def as_note(text: str) -> str:
    """To go under a table in a terminal."""
    return textwrap.indent(textwrap.fill(text, 86), "  ")


def as_csv(table: Table) -> str:
    def cell(text: str) -> str:
        text = text.strip()
        # A spreadsheet would run such a cell as a formula.
        return (
            f"'{text}" if text.startswith(tuple("=+-@")) and not _FIGURE.fullmatch(text) else text
        )

    csv.writer(file := io.StringIO()).writerows([*map(cell, row)] for row in table)
    return file.getvalue()


def as_latex(table: Table, text_columns: int) -> str:
    """A tabular that needs the booktabs package."""

    def cell(text: str) -> str:
        return re.sub(r"^-(?=\d)", "$-$", text.strip().translate(_LATEX))

    header, *body = (" & ".join(map(cell, row)) + r" \\" for row in table)
    aligns = "".join("l" if i < text_columns else "r" for i in range(len(table[0])))
    lines = rf"\begin{{tabular}}{{{aligns}}}", r"\toprule", header, r"\midrule", *body
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
