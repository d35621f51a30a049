"""What an audit's results come to."""

from typing import Any

from ..._reports import conclusions as say

Results = dict[str, Any]


def at_main(results: Results, name: str) -> Any:
    """That entry of the results, at the main radius."""
    main, radii = results["settings"]["main_radius"], results["radius"]
    return results[name][min(range(len(radii)), key=lambda k: abs(radii[k] - main))]


def leading(results: Results) -> dict[str, Any]:
    """The figure to compare by: the probe's accuracy, or without labels what is retained."""
    labelled = "probe" in results
    return at_main(results, "probe") if labelled else at_main(results, "information")["retained"]


def baseline(results: Results) -> dict[str, Any] | None:
    raw = results.get("baseline")
    return raw and raw.get("retained", raw)


def against_raw(results: Results) -> str:
    if (raw := baseline(results)) is None:
        return "without a baseline, which audits of that version lack"
    whose = "the same head on the raw inputs" if "probe" in results else "the raw inputs"
    return say.against(leading(results), raw, whose)


def accuracies(results: Results) -> list[dict[str, Any]]:
    return [at_main(results, name) for name in ("probe", "model") if name in results]


def next_step(results: Results) -> str:
    raw, ours = baseline(results), leading(results)
    if any(found["masked"] for found in (at_main(results, "information"), *accuracies(results))):
        return say.MASKED
    if raw and say.lead(ours, raw) < 1 and ours.get("clean", 1) > ours.get("robust", 0):
        return (
            "Next, harden it without labels by robust-jax train --from MODEL, or, if it runs in "
            "PyTorch, learn from it with --teacher MODEL."
        )
    if results["settings"].get("effort") == "quick":
        return "Before you quote these figures, repeat the audit without --quick."
    return "Next, try another --norm or a larger --radius, since robustness to one says little."


def conclusion(results: Results) -> list[str]:
    information, radius = at_main(results, "information"), results["settings"]["main_radius"]
    found = f"At radius {radius:.4g} the code retains {say.keeps(information)}"
    if "model" in results:
        found += f", the model itself gets {say.survives(at_main(results, 'model'))}"
    if "probe" in results:
        found += f", and a probe on the code gets {say.survives(leading(results))}"
    unattacked = results["radius"][0] == 0 and results["information"][0]
    trust = say.drop_misleads(unattacked, information) if unattacked else None
    sure = say.sureness(results, accuracies(results))
    return say.opening(found, against_raw(results), sure, trust, next_step(results))
