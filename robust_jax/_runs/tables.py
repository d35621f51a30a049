"""A run's results as tables and sentences, for the terminal and the report."""

from typing import Any

from . import threat

Table = list[list[str]]

HEAD_LABELS = {
    "mlp": "MLP, adversarial",
    "linear": "linear, adversarial",
    "mlp_standard": "MLP, standard",
    "linear_standard": "linear, standard",
}
ESTIMATES = {"clean": "clean", "attacked": "attacked", "attacked_frozen": "frozen critic"}
RETAINED = "Information retained under attack, without labels"
INFORMATION_COLUMNS = (*(f"{label} " for label in ESTIMATES.values()), "drop")


def headline(results: dict[str, Any]) -> str:
    settings = results["settings"]
    split = "validation" if settings["validate"] else "test"
    labels = "with" if settings["objective"] == "supervised" else "without"
    return (
        f"{settings['data']}, {results['examples']['test']:,} {split} examples, "
        f"{threat.describe(settings, settings['radius'])}, seed {settings['seed']}.\n"
        f"The robust encoder was trained {labels} labels, by the {settings['objective']} objective."
    )


def percentages(accuracy: dict[str, Any]) -> list[str]:
    clean, pgd, robust = (f"{100 * accuracy[name]:.1f}" for name in ("clean", "pgd", "robust"))
    return [clean, pgd, f"?{robust}" if accuracy.get("masked") else robust]


def every_head(results: dict[str, Any]) -> list[dict[str, Any]]:
    return [found for heads in results["accuracy"].values() for found in heads.values()]


def accuracy_notes(every: list[dict[str, Any]]) -> list[str]:
    if any("interval" not in found for found in every):
        return ["These come from weaker attacks. To rescore, pass rj.load to rj.robust_accuracy."]
    if any(found["masked"] for found in every):
        return ["? The gradients look masked, so this figure may be far too high."]
    return []


def accuracy_table(results: dict[str, Any]) -> Table:
    table = [["encoder", "head", "clean", f"PGD-{results['settings']['pgd_steps']}", "robust"]]
    for encoder, heads in results["accuracy"].items():
        table += [[encoder, HEAD_LABELS[head], *percentages(heads[head])] for head in heads]
    return table


def _cell(estimate: dict[str, Any]) -> str:
    mark = "*" if estimate["saturated"] else " "
    return f"{estimate['nats']:z.2f} ± {estimate['stderr']:.2f}{mark}"


def retained_cells(found: dict[str, Any]) -> list[str]:
    return [
        "?" * found.get("masked", False) + _cell(found["retained"]),
        f"{found['retained']['cap']:.2f}",
    ]


def _critic_failed(found: dict[str, Any]) -> bool:
    """A code cannot tell more about an input's cluster than about the input."""
    retained = found.get("retained", {"nats": 0, "stderr": 0})
    return bool(found["clean"]["nats"] < 0.05 < retained["nats"] - 2 * retained["stderr"])


def information_cells(found: dict[str, Any]) -> list[str]:
    drop = (
        "n/a" if found["attacked"]["saturated"] or _critic_failed(found) else f"{found['drop']:.2f}"
    )
    return [*(_cell(found[name]) for name in ESTIMATES), drop]


def retained_table(results: dict[str, Any]) -> Table:
    """Empty for results that lack the figure."""
    rows = [
        [encoder, *retained_cells(found)]
        for encoder, found in results["information"].items()
        if "retained" in found
    ]
    return rows and [["encoder", "retained ", "at most"], *rows]


def information_table(results: dict[str, Any]) -> Table:
    rows = [[name, *information_cells(found)] for name, found in results["information"].items()]
    return [["encoder", *INFORMATION_COLUMNS], *rows]


def cap_note(information: list[dict[str, Any]]) -> str:
    estimates = [found[name] for found in information for name in ESTIMATES]
    cap = f"{estimates[0]['cap']:.2f} nats"
    notes = [f"The estimator can report at most {cap}."]
    if any(estimate["saturated"] for estimate in estimates):
        notes = [f'* Saturated: near the estimator\'s cap of {cap}, so read it as "at least".']
    if any(found["attacked"]["saturated"] for found in information):
        notes.append("n/a: clean and attacked are both saturated. Compare what is retained.")
    if any(map(_critic_failed, information)):
        notes.append("A clean figure near 0 means that the critic failed. Raise --critic-steps.")
    if any(found.get("masked") for found in information):
        notes.append(
            "? The gradients look masked, so every figure under attack may be far too high."
        )
    return "\n  ".join(notes)


def as_text(table: Table, text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligns = ["<" if i < text_columns else ">" for i in range(len(widths))]
    layout = "   ".join(f"{{:{a}{w}}}" for a, w in zip(aligns, widths, strict=True))
    return "\n".join(f"  {layout.format(*row)}".rstrip() for row in table)


def summary(results: dict[str, Any]) -> str:
    parts = [headline(results)]
    if results["accuracy"]:
        notes = "".join(f"\n  {note}" for note in accuracy_notes(every_head(results)))
        parts.append(
            "Accuracy, per cent (robust: survives every attack tried)\n"
            f"{as_text(accuracy_table(results), 2)}{notes}"
        )
    if table := retained_table(results):
        parts.append(f"{RETAINED}, nats (compare encoders by this)\n{as_text(table, 1)}")
    note = cap_note([*results["information"].values()])
    parts.append(
        "Mutual information between input and code, nats\n"
        f"{as_text(information_table(results), 1)}\n  {note}"
    )
    return "\n\n".join(parts)
