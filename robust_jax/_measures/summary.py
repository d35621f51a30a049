"""The report that the measures write together."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from .._reports import wording
from .._reports.page import Picture, Report, Section
from . import MEASURES
from .base import Findings, Measure, Panel
from .comparing import lead

_MASKED = (
    "The gradients look masked. The attacks also ran with repaired derivatives where they could, "
    "but the figures may still be too high, so say that where you quote them."
)
_BY_PROOF = "The gradients look masked, so quote the figure by proof, which does not use them."


def is_ahead(findings: Findings) -> bool:
    """Whether the main row clearly beats the others and the raw inputs."""
    ours = findings.leading(findings.main)
    return bool(ours) and all(lead(ours, other) == 1 for other in findings.rivals().values())


def _in_plain_terms(findings: Findings) -> bool:
    """Whether an audit has a verdict in the user's terms, so that nats need not give one."""
    if findings.axis == "model":
        return bool(findings.judged(findings.main))
    return bool({"glance", "curve", "search"} & findings.results.keys())


def conclusion(findings: Findings, advice: str) -> list[str]:
    """What was found, how sure it is, and what to do next."""
    spoken = (each for each in MEASURES if not (each.in_nats and _in_plain_terms(findings)))
    if not (sentences := [text for measure in spoken if (text := measure.sentence(findings))]):
        return []
    if "proved" not in findings.main.get("smoothing", {"proved": None}):
        return sentences
    ours = findings.leading(findings.main) or {}
    figures = [findings.results.get(name) or {} for name in ("curve", "search")]
    for row in findings.rows.values() if findings.axis == "model" else [findings.main]:
        heads = row.get("accuracy", {})
        figures += [row.get("information", {}), *(heads[h] for h in findings.spoken if h in heads)]
    doubt = "a stronger attack could lower the figures"
    if ours.get("certified") == ours.get("robust", -1):
        doubt = "a stronger attack could lower any figure that is not proved"
    if any(found.get("cut_short") for found in figures):
        doubt = "the attacks ran out of gradients, so longer ones may well lower the figures"
    if any(found.get("masked") for found in figures):
        advice = _BY_PROOF if ours.get("masked") and ours.get("certified") else _MASKED
    if "smoothing" in findings.main:
        doubt = "attacks may leave more than is proved"
    sureness = (
        f"This is one seed and {findings.results['examples']['test']:,} examples; intervals and ± "
        f"cover only their sampling, and {doubt}."
    )
    return [*sentences, f"{sureness} {advice}".strip()]


def _figure(findings: Findings, panels: list[Panel]) -> Figure:
    figure = Figure(figsize=(1.5 + 3 * len(panels), 3.8), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    entries: dict[str, Any] = {}
    for axes, panel in zip(grid, panels, strict=True):
        panel(axes)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if findings.axis == "radius":
            axes.locator_params("x", nbins=4)
            axes.legend(
                loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2, frameon=False, fontsize=8
            )
    if findings.axis == "radius":
        figure.supxlabel(wording.threat(findings.results["settings"]), fontsize=10)
        return figure
    legend = figure.legend(
        entries.values(), [*entries], loc="outside lower center", ncols=4, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A model's name may hold dollars.
    return figure


def _sections(measure: Measure, findings: Findings) -> list[Section]:
    """With any sentence that the conclusion has left out."""
    sections = measure.sections(findings)
    if measure.in_nats and _in_plain_terms(findings) and (said := measure.sentence(findings)):
        sections.append(Section(notes=[said]))
    return sections


def report(
    findings: Findings,
    title: str,
    headline: str,
    about: str,
    advice: str,
    more: Sequence[Section],
    first: Sequence[Section] = (),
) -> Report:
    """`about` explains the rows and the heads. `first` and `more` surround the measures' own."""
    summary = []
    if panels := [panel for measure in MEASURES for panel in measure.panels(findings)]:
        figure = _figure(findings, panels)
        picture = Picture(figure, "summary.png", "The figures of the tables", final=False)
        summary = [
            Section(
                "The tables, drawn" * _in_plain_terms(findings), picture=picture, explanation=about
            )
        ]
    plain, nats = (
        [found for each in MEASURES if each.in_nats == side for found in _sections(each, findings)]
        for side in (False, True)
    )
    sections = [*plain, *summary] if _in_plain_terms(findings) else [*summary, *plain]
    said = conclusion(findings, advice)

    def news(name: str) -> str:
        return next(each for each in MEASURES if each.name == name).news(findings)

    return Report(title, headline, said, [*first, *sections, *nats, *more], findings.results, news)
