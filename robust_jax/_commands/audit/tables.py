"""An audit's results as tables and sentences, for the terminal and the report."""

import textwrap
from typing import Any

from ..._reports import conclusions, wording
from ..._reports.band import band_notes, certified_cell
from ..._reports.tables import Table, as_note, as_text
from .conclusion import at_main, conclusion

WEAKEST = 5


def headline(results: dict[str, Any]) -> str:
    settings = results["settings"]
    split = "validation" if settings["validate"] else "test"
    names = settings["model"] if isinstance(settings["model"], list) else [settings["model"]]
    return (
        f"{' and '.join(names)} on {settings['data']}, {results['examples']['test']:,} {split} "
        f"examples, {wording.threat(settings)}, seed {settings['seed']}."
    )


def effort_notes(results: dict[str, Any]) -> list[str]:
    quick = (
        "--quick gives up the sweep of radii, the weakest features and the longest attacks. Its "
        "probes and critics train briefly, so a full audit may find that more survives them."
    )
    return [quick] * (results["settings"].get("effort") == "quick")


def information_table(results: dict[str, Any]) -> Table:
    table = [["radius", "retained ", "at most", *wording.INFORMATION_COLUMNS]]
    for radius, found in zip(results["radius"], results["information"], strict=True):
        cells = *wording.retained_cells(found), *wording.information_cells(found)
        table.append([f"{radius:.4g}", *cells])
    return table


def classifiers(results: dict[str, Any]) -> list[str]:
    return [name for name in ("probe", "model") if name in results]


def accuracy_table(results: dict[str, Any]) -> Table:
    names = classifiers(results)
    columns = "robust", "95% interval", "certified"
    table = [["radius", *(t for n in names for t in (f"{n} clean", *columns)), "ceiling"]]
    for k, (radius, ceiling) in enumerate(zip(results["radius"], results["ceiling"], strict=True)):
        cells = [
            cell
            for f in (results[name][k] for name in names)
            for cell in (*wording.percentages(f)[::2], conclusions.interval(f), certified_cell(f))
        ]
        table.append(
            [f"{radius:.4g}", *cells, "n/a" if ceiling is None else f"{100 * ceiling:.1f}"]
        )
    return table


def accuracy_notes(results: dict[str, Any]) -> list[str]:
    notes = wording.accuracy_notes([found for n in classifiers(results) for found in results[n]])
    if names := classifiers(results):
        unbounded = all(at_main(results, name).get("unbounded") for name in names)
        whose = " or ".join(f"the {name}" for name in (names if unbounded else names[-1:]))
        notes += band_notes(at_main(results, names[-1]), whose)
    if raw := results.get("baseline"):
        main = results["settings"]["main_radius"]
        notes.append(
            f"At radius {main:.4g}, a probe on the raw inputs gets {conclusions.survives(raw)}."
        )
    return notes + ["n/a: too many --examples for the ceiling."] * (None in results["ceiling"])


def feature_title(results: dict[str, Any]) -> str:
    features = results["features"]
    measured, total = len(features["index"]), features["total"]
    among = f"all {total:,}" if measured == total else f"the {measured} of {total:,} that vary most"
    return f"Weakest features at radius {results['settings']['main_radius']:.4g}, among {among}"


def feature_table(results: dict[str, Any], count: int) -> Table:
    features = results["features"]
    columns = (features[name][:count] for name in ("index", "clean", "attacked_frozen", "drop"))
    body = [[str(i), *(f"{v:z.2f}" for v in nats)] for i, *nats in zip(*columns, strict=True)]
    return [["feature", "clean", "frozen critic", "lost"], *body]


def summary(results: dict[str, Any]) -> str:
    parts = [
        textwrap.fill(headline(results), 88),
        "Information under attack, nats (compare encoders by retained)\n"
        f"{as_text(information_table(results), 0)}\n  {wording.cap_note(results['information'])}",
    ]
    if results["features"]:
        parts.append(
            f"{feature_title(results)}, nats\n{as_text(feature_table(results, WEAKEST), 0)}"
        )
    if classifiers(results):
        notes = "".join(f"\n{as_note(note)}" for note in accuracy_notes(results))
        parts.append(
            "Accuracy, per cent (probe: a robust MLP on the codes; no classifier beats the ceiling)"
            f"\n{as_text(accuracy_table(results), 0)}{notes}"
        )
    parts += [textwrap.fill(note, 88) for note in effort_notes(results)]
    return "\n\n".join([*parts, conclusions.as_text(conclusion(results), results)])
