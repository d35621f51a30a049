"""The parts of a self-contained HTML report."""

import base64
import html
from pathlib import Path
from typing import Any

from .folder import write_bytes
from .tables import Table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #ddd; text-align: left; white-space: pre }
table.settings td + td { white-space: normal; overflow-wrap: anywhere }
.number { text-align: right }
"""


def table(rows: Table, text_columns: int, style: str = "results") -> str:
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        kinds = ["text" if i < text_columns else "number" for i in range(len(row))]
        cells = zip(kinds, map(html.escape, row), strict=True)
        lines.append("".join(f'<{tag} class="{kind}">{cell}</{tag}>' for kind, cell in cells))
    body = "</tr><tr>".join(lines)
    return f'<div><table class="{style}"><tr>{body}</tr></table></div>'


def image(png: bytes, description: str) -> str:
    data = base64.b64encode(png).decode()
    return f'<img alt="{html.escape(description)}"\n src="data:image/png;base64,{data}">'


def write_page(folder: Path, body: str, results: dict[str, Any]) -> None:
    """Writes report.html: `body`, and then the run's settings."""
    record = {**results["settings"], **results["versions"], **results["hardware"]}
    settings = [["name", "value"], *([k, str(v)] for k, v in record.items() if v is not None)]
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>robust-jax report</title>
<style>{_STYLE}</style>
{body}
<h2>Settings</h2>
{table(settings, 2, "settings")}
</html>
"""
    write_bytes(folder / "report.html", page.encode(errors="replace"))
