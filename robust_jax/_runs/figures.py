"""What all figures share."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .folder import write_bytes

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"


def save_figure(figure: Figure, path: Path) -> bytes:
    """Writes a PNG file and returns its content."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    write_bytes(path, buffer.getvalue())
    return buffer.getvalue()


def image_grid(
    images: Sequence[Sequence[np.ndarray]], rows: Sequence[str], columns: Sequence[str], title: str
) -> Figure:
    """Images in [0, 1] of shape (height, width, channels), with a label for each row and column."""
    size = (max(5.0, 1 + 0.8 * len(columns)), 0.7 + 0.8 * len(rows))
    figure = Figure(figsize=size, layout="compressed")
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    for (i, j), axes in np.ndenumerate(grid):
        axes.imshow(images[i][j], cmap="gray_r", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_color("#cccccc")
    for axes, label in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
    for axes, label in zip(grid[0], columns, strict=True):
        axes.set_title(label, fontsize=9)
    figure.suptitle(title, fontsize=11)
    return figure
