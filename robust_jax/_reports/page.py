"""Self-contained HTML reports, from Jinja templates that escape whatever they are given."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .._store.files import write_bytes
from . import wording
from .figures import save_figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("robust_jax", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(folder: Path, template: str, results: dict[str, Any], **values: Any) -> None:
    """Writes report.html, and beside it each figure that the template embeds."""

    def embedded(figure: Figure, name: str) -> str:
        return base64.b64encode(save_figure(figure, folder / name)).decode()

    record = {**results["settings"], **results["versions"], **results["hardware"]}
    settings = [["name", "value"], *([k, str(v)] for k, v in record.items() if v is not None)]
    values |= {"results": results, "settings": settings, "embedded": embedded, "wording": wording}
    page = _TEMPLATES.get_template(template).render(values)
    write_bytes(folder / "report.html", page.encode(errors="replace"))
