"""What all figures share."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from .._store.files import write_bytes

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
RED = "#c1121f"  # For a wrong label.
PALETTE = BLUE, ORANGE, GREEN, "#cc79a7", "#d55e00", "#56b4e9"


def save_figure(figure: Figure, path: Path) -> bytes:
    """Writes it in the format of the path's suffix, and returns the content."""
    write_bytes(path, content := rendered(figure, path.suffix[1:]))
    return content


def rendered(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A script's own figure may have letters that the font lacks. Ours use `drawable`.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=kind, dpi=150)
    return buffer.getvalue()


def tidy(axes: Any, **properties: Any) -> None:
    axes.set(**properties)
    axes.title.set_fontsize(11)
    axes.spines[["top", "right"]].set_visible(False)


def drawable(names: Sequence[object]) -> list[str]:
    """Each name, or its number if the font lacks a letter, which would be drawn as a box."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    letters = font.get_charmap()
    texts = enumerate(map(str, names), 1)
    return [t if all(c.isspace() or ord(c) in letters for c in t) else f"no. {k}" for k, t in texts]


def shorten(text: object, most: int = 11) -> str:
    text = " ".join(str(text).split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def viewable(images: np.ndarray, low: float, high: float) -> np.ndarray:
    """Maps low to 0 and high to 1, and any channels but RGB's three to their mean."""
    if images.shape[-1] != 3:
        images = images.mean(axis=-1, keepdims=True)
    return np.clip((images - low) / (high - low), 0, 1)


def saliency_image(gradient: np.ndarray) -> np.ndarray:
    """Grey is 0, and the ends are three deviations."""
    gradient = gradient / (np.abs(gradient).max() or 1)
    reach = 3 * float(gradient.std()) or 1
    return viewable(gradient, -reach, reach)


def image_grid(
    images: Sequence[Any],
    rows: Sequence[str],
    columns: Sequence[str],
    title: str,
    stretch: float = 1,
) -> Figure:
    """Images in [0, 1] of shape (height, width, channels), with a label for each row and column."""
    size = (max(5.0, 1 + 0.8 * len(columns)), 0.7 + 0.8 * stretch * len(rows))
    figure = Figure(figsize=size, layout="compressed")
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    for (i, j), axes in np.ndenumerate(grid):
        axes.imshow(images[i][j], cmap="gray_r", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_color("#cccccc")
    for axes, label in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9, parse_math=False)
    for axes, label in zip(grid[0], columns, strict=True):
        axes.set_title(label, fontsize=9, parse_math=False)
    figure.suptitle(title, fontsize=11)
    return figure
