"""Several models' audits, side by side."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._reports import conclusions as say
from ..._reports import wording
from ..._reports.figures import PALETTE, drawable, shorten
from ..._reports.page import write_page
from ..._reports.tables import Table, as_note, as_text
from . import tables
from .conclusion import accuracies, against_raw, at_main, baseline, leading, next_step

Results = dict[str, Any]


def distinct(names: list[str]) -> list[str]:
    return [f"{name} #{k}" if names.count(name) > 1 else name for k, name in enumerate(names, 1)]


def joined(audits: list[Results]) -> Results:
    left_out = "format_version", "versions", "hardware", "caveats"
    models = {
        each["settings"]["model"]: {k: v for k, v in each.items() if k not in left_out}
        for each in audits
    }
    return {"models": models, "examples": audits[0]["examples"]}


def _ranked(results: Results) -> list[tuple[str, Results]]:
    def score(item: tuple[str, Results]) -> float:
        found = leading(item[1])
        return -found["robust" if "robust" in found else "nats"]

    return sorted(results["models"].items(), key=score)


def conclusion(results: Results) -> list[str]:
    (name, best), (second, runner_up), *_ = _ranked(results)
    information = {each: at_main(audit, "information") for each, audit in results["models"].items()}
    found = f"At radius {results['settings']['main_radius']:.4g}, {name} keeps most: "
    if "probe" in best:
        found += f"a probe on its code gets {say.survives(leading(best))}"
    else:
        found += f"its code retains {say.keeps(information[name])}"
    others = f"{say.against(leading(best), leading(runner_up), second)} and {against_raw(best)}"
    every = [each for audit in results["models"].values() for each in accuracies(audit)]
    masked = any(each["masked"] for each in (*every, *information.values()))
    step = say.MASKED if masked else next_step(best)
    sure, trust = say.sureness(results, every), say.which_to_trust(information)
    most = max(information, key=lambda each: information[each]["retained"]["nats"])
    if most != name and say.lead(*(information[each]["retained"] for each in (most, name))):
        trust = (
            f"Although {most} retains more, trust the probe: it reads your labels, and retained "
            "only clusters of similar inputs."
        )
    return say.opening(found, others, sure, trust, step)


def table(results: Results) -> Table:
    first = next(iter(results["models"].values()))
    labelled, raw = "probe" in first, first["baseline"]
    rows = [["model", "retained ", *(["clean", "robust", "95% interval"] if labelled else [])]]

    def scores(found: Results) -> list[str]:
        return [*wording.percentages(found)[::2], say.interval(found)]

    for name, audit in _ranked(results):
        kept = wording.retained_cells(at_main(audit, "information"))[0]
        rows.append([name, kept, *(scores(leading(audit)) if labelled else [])])
    return [
        *rows,
        ["raw inputs", *(["", *scores(raw)] if labelled else wording.retained_cells(raw)[:1])],
    ]


def title(results: Results) -> str:
    labelled = "probe" in next(iter(results["models"].values()))
    return (
        f"At radius {results['settings']['main_radius']:.4g}: nats retained"
        + ", and a probe's accuracy in per cent" * labelled
    )


def notes(results: Results) -> list[str]:
    audits = results["models"].values()
    found = wording.accuracy_notes([at_main(each, "probe") for each in audits if "probe" in each])
    return found + tables.effort_notes(results)


def _curves(results: Results) -> Figure:
    first = next(iter(results["models"].values()))
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    kept, *rest = panels = figure.subplots(1, 1 + ("probe" in first), squeeze=False)[0]
    names = drawable([*results["models"]])
    for k, audit in enumerate(results["models"].values()):
        style: Any = {"color": PALETTE[k % len(PALETTE)], "marker": "os^Dv"[k % 5], "capsize": 2}
        nats, errors = (
            [i["retained"][n] for i in audit["information"]] for n in ("nats", "stderr")
        )
        kept.errorbar(audit["radius"], nats, errors, label=shorten(names[k], 44), **style)
        for axes in rest:
            robust = 100 * np.array([each["robust"] for each in audit["probe"]])
            ends = 100 * np.array([each["interval"] for each in audit["probe"]]).T
            axes.errorbar(audit["radius"], robust, np.abs(ends - robust[None]), **style)
    raw: Any = baseline(first)
    height = raw["nats"] if "nats" in raw else 100 * raw["robust"]
    panels[-1].plot(results["settings"]["main_radius"], height, "kx", label="raw inputs")
    kept.set(title="Information retained", ylabel="nats", xlabel="radius")
    for axes in rest:
        axes.set(
            title="A probe's robust accuracy", ylabel="per cent", xlabel="radius", ylim=(-3, 103)
        )
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    for text in figure.legend(loc="outside lower center", ncols=2, frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def write_report(folder: Path, results: Results) -> None:
    values = {"conclusion": conclusion(results), "headline": tables.headline(results)}
    values |= {"title": title(results), "rows": table(results), "notes": notes(results)}  # type: ignore[dict-item]
    write_page(
        folder, "_commands/audit/comparison.html", results, curves=_curves(results), **values
    )


def summary(results: Results) -> str:
    said = "".join(f"\n{as_note(note)}" for note in notes(results))
    return (
        f"{textwrap.fill(tables.headline(results), 88)}\n\n{title(results)}\n"
        f"{as_text(table(results), 1)}{said}\n\n{say.as_text(conclusion(results), results)}"
    )
