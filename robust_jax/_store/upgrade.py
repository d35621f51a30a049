"""What earlier releases stored, as this one would have. No file is changed."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from .files import read_json

# What a run did before these settings existed, where that is not what their defaults do now.
_OF_RECIPES = {
    "overshoot": 1.0,
    "mirror": False,
    "augment": False,
    "steady": False,
    "clean_critic": False,
    "neighbours": 10,
    "temperature": 0.2,
    "narrowing": 0.0,
    "bfloat16": False,
    "update_statistics": False,
}
_OF_COMMANDS = {"audit": {"effort": "thorough"}, "hardness": {"sampling": "first"}}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json or a results.json, with every key that this release reads."""
    stored = record["settings"] if isinstance(record["settings"], dict) else {}
    implied = _OF_RECIPES if "objective" in stored else _OF_COMMANDS.get(stored.get("command"), {})  # type: ignore[arg-type]
    record = {"reading": 2 if "precision" in record else 1, "caveats": [], **record}
    record["settings"] = {"scale": None, **implied, **stored}
    # The earliest folders do not say which settings were chosen.
    record["defaults"] = [*record.get("defaults", stored), *(implied.keys() - stored.keys())]
    record["source"] = record.get("source") or {"data": stored.get("data")}
    if not isinstance(model := record.get("model"), dict) or "classes" not in model:
        return record

    classes = model["classes"]
    model = {"columns": [], "pixels": True, "labels": [*range(classes)], **model}
    for key, network in (("encoder", "baseline-h"), ("mlp_encoder", "mlp")):
        if key in model:
            model |= {"network": network, "sizes": model.pop(key)}
    if "heads" not in model:
        sizes = {"classes": classes, "hidden": model.get("head_hidden")}
        mlp = {"network": "mlp-head", "sizes": sizes}
        linear = {"network": "linear-head", "sizes": {"classes": classes}}
        heads = {"mlp": mlp, "linear": linear, "mlp_standard": mlp, "linear_standard": linear}
        model["heads"] = heads if classes else {}
    return record | {"model": model}


def earlier_figures(folder: Path, case: str) -> dict[str, Any]:
    """By measure, what an unfinished run kept in one part for a whole encoder or radius."""
    if not (path := folder / f"part-{case}.json").is_file():
        return {}
    part = read_json(path, "result")["result"]
    information = part.get("information", part)
    found = dict.fromkeys(("retained", "critics"), information) if "retained" in information else {}
    if heads := {name: part[name] for name in ("probe", "model") if name in part}:
        found |= {"accuracy": heads, "certificates": heads, "ceiling": part["ceiling"]}
    return found


def begun_with_frozen_statistics(checkpoint: str | os.PathLike[str]) -> bool:
    """Whether this is a checkpoint from before hardening could update them."""
    # Restoring says what is wrong with a file that cannot be read.
    with contextlib.suppress(Exception), np.load(Path(checkpoint).expanduser()) as stored:
        return b"update_statistics" not in stored.get("options", np.zeros(0)).tobytes()
    return False
