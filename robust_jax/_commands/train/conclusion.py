"""What a training run's results come to."""

from typing import Any

from ..._reports import conclusions as say
from ..._training.objectives import takes

_RAW = "the same head on the raw inputs"


def _remedies(settings: dict[str, Any]) -> str:
    if takes(settings["objective"], "teacher") and not settings.get("teacher"):
        return "more --steps or a --teacher"
    if takes(settings["objective"], "clean_critic") and not settings.get("clean_critic"):
        return "more --steps or --clean-critic"
    return "more --steps"


def conclusion(results: dict[str, Any]) -> list[str]:
    information, accuracy, raw = (
        results["information"],
        results["accuracy"],
        results.get("baseline"),
    )
    if accuracy:
        ours, others = (
            accuracy["robust"]["mlp"],
            {"the InfoMax encoder": accuracy["infomax"]["mlp"]},
        )
        ours = ours | results.get("certified", {}).get("accuracy", {}).get("mlp", {})
        found = f"An MLP head on the robust encoder gets {say.survives(ours)}"
        others |= {_RAW: raw} if raw else {}
        masked = ours.get("masked")
    elif "retained" in information["robust"]:
        ours = information["robust"]["retained"]
        others = {"the InfoMax encoder": information["infomax"]["retained"]}
        found = f"Under attack the robust encoder retains {say.keeps(information['robust'])}"
        others |= {"the raw inputs": raw["retained"]} if raw else {}
        masked = information["robust"]["masked"]
    else:
        return []
    if masked and ours.get("certified"):
        step = "The gradients look masked, so quote the figure by proof, which does not use them."
    elif masked:
        step = say.MASKED
    elif all(say.lead(ours, other) == 1 for other in others.values()):
        step = "Next, repeat it with another --seed, or see other radii with robust-jax audit."
    else:
        step = (
            f"To do better, try {_remedies(results['settings'])} under --validate, and ask "
            "robust-jax hardness whether this radius leaves room."
        )
    baseline = " and ".join(say.against(ours, other, name) for name, other in others.items())
    trust = say.which_to_trust({f"the {name} encoder": each for name, each in information.items()})
    return say.opening(found, baseline, say.sureness(results), trust, step)
