"""What can be proved of the robust encoder that a run has trained."""

import dataclasses
from typing import Any

from ..._estimators.certified import certified_information
from ..._messages import Stages
from ..._models.load import load
from ...recipes import Recipe
from .. import proofs, stages
from ..frame import Run

_SHARES, _BAND_EXAMPLES = (0.0, 0.5, 1.0, 1.5, 2.0), 500


def certificates(run: Run, recipe: Recipe, accuracy: dict[str, Any]) -> dict[str, Any]:
    """An encoder that was trained on bounds also gets its linear head and its information."""
    data, trained_for = recipe.data, recipe.settings["objective"] == "certified"
    found: dict[str, Any] = {"accuracy": {}, "band": None, "information": None}
    for head in ("mlp", "linear")[: bool(data.labels) * (1 + trained_for)]:
        logits, clean = load(run.folder, head=head).logits, accuracy["robust"][head]["clean"]
        with run.progress(f"robust: {head} head's certificates") as bar:
            examples = data.x_test, data.y_test
            found["accuracy"][head] = proofs.certified(
                logits, *examples, recipe.ball, clean, progress=bar
            )
    if data.labels and recipe.settings["radius"]:
        found["band"] = _band(run, recipe, accuracy["robust"]["mlp"] | found["accuracy"]["mlp"])
    if trained_for:
        few = stages.for_critics(recipe).data
        floor = certified_information(
            stages.key(run, "information"),
            load(run.folder).encode,
            data.x_train[: 5 * len(few.x_train)],
            recipe.ball,
            held_out=few.x_test,
            steps=recipe.settings["head_steps"],
            progress=run.progress("robust: certified information"),
        )
        found["information"] = dataclasses.asdict(floor)
    return {"certified": found}


def _band(run: Run, recipe: Recipe, whole: dict[str, Any]) -> dict[str, Any]:
    """For the MLP head. `whole` has its figures on all the examples, at the run's own radius."""
    data, logits = recipe.data.first_tests(_BAND_EXAMPLES), load(run.folder).logits
    radii = [share * recipe.settings["radius"] for share in _SHARES]
    band: dict[str, Any] = {"radius": radii, "accuracy": [], "ceiling": []}
    report = Stages(run.progress("robust: other radii"), [1] * len(radii))
    for k, radius in enumerate(radii):
        own, found = dataclasses.replace(recipe, data=data).replace(radius=radius), whole
        if _SHARES[k] != 1 or len(data.x_test) < len(recipe.data.x_test):
            found = stages.measure_accuracy(run, None, logits, own)
            found |= proofs.certified(logits, data.x_test, data.y_test, own.ball, found["clean"])
        band["accuracy"].append(found)
        band["ceiling"].append(proofs.ceiling_of(own))
        report[k](1, 1)
    return band | {"examples": len(data.x_test)}
