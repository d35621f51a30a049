"""How every command words an attacker, an accuracy and an estimate of information."""

from typing import Any

NORM_LABELS = {"linf": "L-infinity", "l2": "L2", "l1": "L1"}
ESTIMATES = {"clean": "clean", "attacked": "attacked", "attacked_frozen": "frozen critic"}
INFORMATION_COLUMNS = (*(f"{label} " for label in ESTIMATES.values()), "drop")

_SCALES = {
    None: "on pixels in [0, 1]",
    "own": "in the data's own units",
    "sd": "in standard deviations of each column",
}


def threat(settings: dict[str, Any], radius: float | None = None) -> str:
    """Such as "L2 radius 0.5 in the data's own units"."""
    value = "" if radius is None else f" {radius:.4g}"
    return f"{NORM_LABELS[settings['norm']]} radius{value} {_SCALES[settings.get('scale')]}"


def percentages(accuracy: dict[str, Any]) -> list[str]:
    clean, pgd, robust = (f"{100 * accuracy[name]:.1f}" for name in ("clean", "pgd", "robust"))
    return [
        clean,
        pgd,
        "?" * accuracy.get("masked", 0) + "≤" * accuracy.get("cut_short", 0) + robust,
    ]


def accuracy_notes(every: list[dict[str, Any]]) -> list[str]:
    if any("interval" not in found for found in every):
        return ["These come from weaker attacks. To rescore, pass rj.load to rj.robust_accuracy."]
    marks = {
        "masked": "? The gradients look masked, so this figure may still be too high.",
        "cut_short": "≤ The attacks ran out of gradients. Longer ones may break more examples.",
    }
    return [text for mark, text in marks.items() if any(found.get(mark) for found in every)]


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
            "? The gradients look masked, so every figure under attack may still be too high."
        )
    return "\n  ".join(notes)
