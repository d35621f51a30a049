"""The settings of a hardening run."""

from pathlib import Path
from typing import Any

from ..._core.messages import InputError, flag
from ..._core.settings import checked, declared
from ..._data.dataset import Dataset
from ..._measures.effort import EFFORTS
from ..._training import objectives
from ..._training.presets import get_preset, hardening_rate
from ..._training.settings import Design, Hardening
from ...nets._conv import is_image
from ...recipes import Recipe, _named, _parts
from ..common import frame

EFFORT = EFFORTS["standard"]


def resolve(
    data: Dataset,
    folder: Path,
    *,
    recipe: str | None,
    preset: str,
    norm: str,
    radius: str | None,
    bounds: Any,
    objective: str | None,
    **changes: Any,
) -> Recipe:
    """A named recipe's tuning is for training from scratch, so only its attack and mirror count."""
    own = checked(declared(Hardening), {name: changes.pop(name) for name in declared(Hardening)})
    unchosen = {"radius": radius, "scale": radius, "bounds": bounds, "objective": objective}
    objective = objective or objectives.default("hardening", data.shape)
    kind = objectives.named(objective)
    unused = [*declared(Design), *(name for name in _parts.OF_OBJECTIVES if not kind.takes(name))]
    wrong = {name: changes[name] is not None for name in unused}
    for name, is_wrong in (
        wrong | {"objective": not kind.hardens, "preset": preset != "cpu"}
    ).items():
        if is_wrong:
            raise InputError(
                f"{flag(name)} is for an encoder that starts from scratch, not --from."
            )
    given = _parts.given(objective, changes, data) | own

    usual = {"examples": Hardening.examples} if "examples" not in given else {}
    data = data.first_tests((given | frame.with_stored(folder, "train", usual))["examples"])
    _named.check_data(data)
    named, budget = _named.find(recipe, data), get_preset(preset, len(data.x_train), hardening=True)
    attack, data = _named.attack(named, data, norm, radius, bounds)
    if not attack["radius"]:
        raise InputError("--radius needs a value above 0, or there is no attack to harden against.")
    settings = _parts.defaults(objective) | attack | {"preset": preset}
    settings |= {name: getattr(budget, name) for name in ("steps", "attack_steps", "step_fraction")}
    settings |= {"head_steps": EFFORT.head_steps, "critic_steps": EFFORT.critic_steps}
    settings["mirror"] = named.tuning.get("mirror", False) and is_image(data.shape)
    settings["learning_rate"] = hardening_rate(given.get("steps", budget.steps))
    defaults = {*_parts.PARTS, *declared(Hardening)} - {*given}
    defaults |= {name for name, value in unchosen.items() if value is None}
    return Recipe(
        recipe or _named.own_name(data), settings | usual | given, frozenset(defaults), data
    )
