"""What the measures' figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._reports.figures import BLUE, PALETTE, drawable, shorten, tidy
from .base import Findings, Found


def draw_bars(
    axes: Any, findings: Findings, k: int, label: str, heights: Any, errors: Any, form: str
) -> None:
    """The kth row's bar in each group. The main row is blue."""
    width, keys = 0.8 / len(findings.rows), [*findings.rows]
    main = keys.index(next(iter(findings.names)))
    colour = BLUE if k == main else PALETTE[1 + (k - (k > main)) % (len(PALETTE) - 1)]
    places = np.arange(len(heights)) - 0.4 + (k + 0.5) * width
    name = shorten(drawable(keys)[k], 44)
    bars = axes.bar(places, heights, 0.95 * width, color=colour, label=name)
    axes.errorbar(places + 0.4 * width, heights, errors, fmt="none", color="black", linewidth=1)
    axes.bar_label(bars, fmt=form, padding=2, fontsize=8)


def draw_estimates(findings: Findings, title: str, shown: dict[str, str], axes: Any) -> None:
    """Some estimates of information, by their keys and labels, under their cap."""
    rows = findings.having("information")
    nats, errors, caps = (
        np.array([[row[key][part] for key in shown] for row in rows.values()])
        for part in ("nats", "stderr", "cap")
    )
    if findings.axis == "radius":
        radii = [*findings.rows]
        for k, label in enumerate(shown.values()):
            axes.errorbar(radii, nats[:, k], errors[:, k], fmt="o-", color=PALETTE[k], label=label)
    else:
        for k, label in enumerate(rows):
            draw_bars(axes, findings, k, label, nats[k], errors[k], "{:z.2f}")
        axes.set_xticks(range(len(shown)), [*shown.values()])
    cap = caps.max() or 1
    axes.axhline(caps.max(), color="grey", linestyle="--", linewidth=1, label="at most")
    low = nats.min() - 0.1 * cap if nats.min() < 0 else 0
    tidy(axes, title=title, ylabel="nats", ylim=(low, 1.13 * cap))


def draw_band(
    axes: Any, radius: Sequence[float], each: list[Found], name: str, colour: str
) -> None:
    """Accuracy, proved below and attacked above. Without certificates there is only the latter."""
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
    if any(ceiling):
        axes.plot(radius, 100 * np.array(ceiling, float), ":", color="grey", label="ceiling")
    axes.set(ylabel="per cent", ylim=(-3, 103))
