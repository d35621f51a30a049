"""Several models on the same examples: their curves, and a paired test of each against the best."""

import math

from ..._measures import curve
from ..._measures.accuracy import cells, marks, survives
from ..._measures.base import Findings, Found
from ..._measures.comparing import paired
from ..._reports import wording
from ..._reports.page import Section
from ..._reports.tables import without_empty_columns

_PAIRED = (
    "The models meet the same examples. **Only best** counts those that survive in the first row "
    "and not in this one, and **only this** the reverse. **p** is from McNemar's exact test on "
    "those two, times the number of pairs of models. Under 0.05, the difference is clear."
)


def sections(found: Findings, audits: dict[str, Found]) -> list[Section]:
    """`audits` has each model's own results."""
    heads = {name: found.judged(row) for name, row in found.rows.items()}
    accuracy = {name: found.rows[name]["accuracy"][head] for name, head in heads.items() if head}
    searches = {name: each["search"] for name, each in audits.items() if each.get("search")}
    own = {
        name: drawn for name, each in audits.items() if (drawn := curve.with_later_attacks(each))
    }
    both = (
        _section(found, "Accuracy, compared", accuracy, own, "curve", "accuracy"),
        _section(found, "Search, compared", searches, searches, "search", "queries with a match"),
    )
    return [*filter(None, both)]


def _section(
    found: Findings,
    title: str,
    figures: dict[str, Found],
    curves: dict[str, Found],
    file: str,
    what: str,
) -> Section | None:
    settings = found.results["settings"]
    picture = curve.picture(curves, settings, file, what) if curves else None
    if len(figures) < 2:
        return Section(title, explanation=curve.EXPLANATION, picture=picture) if picture else None
    ranked = sorted(figures, key=lambda name: -figures[name]["robust"])
    table = [["model", "head", "half break at", "robust", "only best", "only this", "p"]]
    for name in ranked:
        test = paired(figures[ranked[0]], figures[name], found.pairs)
        counts = (
            [""] * 3 if not test or name == ranked[0] else [*map(str, test[:2]), f"{test[2]:.2g}"]
        )
        head = found.heads[found.judged(found.rows[name]) or ""] if file == "curve" else ""
        table.append(
            [name, head, _halfway(curves.get(name), settings), cells(figures[name])[1], *counts]
        )
    notes, words = marks([*figures.values()]), 2 if file == "curve" else 1
    return Section(title, without_empty_columns(table), words, notes, _PAIRED, picture)


def _halfway(found: Found | None, settings: Found) -> str:
    if not found or (half := curve.halfway(found)) is None:
        return ""
    if half == math.inf:
        return f"over {wording.radius(settings, found['largest'])}"
    return wording.radius(settings, half, 2)


def conclusion(found: Findings) -> list[str]:
    """For an audit of the search alone."""
    if not all(row.get("search") for row in found.rows.values()):
        return []
    return [f"{found.opening}recall is {survives(found.main['search'])}.{found.comparison()}"]
