"""Robust accuracy against radius: proved below, attacked above, and the ceiling over both."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Found = dict[str, Any]


def draw_band(
    axes: Any, radius: Sequence[float], each: list[Found], name: str, colour: str
) -> None:
    """Results that have no certificates give only the upper edge."""
    attacked, ends = (100 * np.array([f[key] for f in each]).T for key in ("robust", "interval"))
    axes.plot(radius, attacked, "o-", color=colour, label=f"{name}, attacked")
    axes.vlines(radius, *ends, color=colour)
    if (masked := np.array([bool(found.get("masked")) for found in each])).any():
        points, label = (np.array(radius)[masked], attacked[masked]), "masked: may be too high"
        axes.plot(*points, "o", color=colour, markerfacecolor="white", label=label)
    proved = 100 * np.array([found.get("certified") for found in each], float)
    if np.isfinite(proved).all():
        axes.plot(radius, proved, "^--", color=colour, label=f"{name}, certified")
        axes.fill_between(radius, proved, attacked, color=colour, alpha=0.15, linewidth=0)


def draw_ceiling(axes: Any, radius: Sequence[float], ceiling: Sequence[float | None]) -> None:
    axes.plot(radius, 100 * np.array(ceiling, float), ":", color="grey", label="ceiling")
    axes.set(ylabel="per cent", ylim=(-3, 103))


def certified_cell(found: Found) -> str:
    share = found.get("certified")
    return "" if "certified" not in found else "n/a" if share is None else f"{100 * share:.1f}"


def band_notes(found: Found, whose: str, trained_for: bool = False) -> list[str]:
    """One sentence, if there are no bounds or they prove little."""
    if found.get("unbounded"):
        return [
            f"Nothing is certified for {whose}, since there is no bound for the operation "
            f"{found['unbounded']}."
        ]
    if found.get("certified") is None or trained_for or 2 * found["certified"] >= found["robust"]:
        return []
    state = "prove little" if found["certified"] else "are empty"
    return [
        f"The bounds {state} for {whose}, as for most networks that were not trained on them: "
        "robust-jax train --objective certified trains one that is."
    ]
