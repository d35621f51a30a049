"""The settings that a run of one objective has, and the checks on those that the user gives."""

from typing import Any

from .._core.checks import check_choice
from .._core.messages import InputError, flag
from .._core.settings import checked, declared
from .._data.dataset import Dataset
from .._training import objectives
from .._training.settings import OF_A_RUN

OF_OBJECTIVES = {name: each for name, each in objectives.options().items() if each.stored}
PARTS = declared(*OF_A_RUN) | OF_OBJECTIVES


def defaults(objective: str) -> dict[str, Any]:
    """Every run records every setting. Another objective's is null, or off if it is a switch."""
    found = {name: each.default for name, each in PARTS.items()}
    for name in OF_OBJECTIVES:
        if not objectives.named(objective).takes(name):
            found[name] = False if isinstance(found[name], bool) else None
    return found | {"objective": objective}


def given(objective: str, changes: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """The changes that are not None, if they suit the objective and the data."""
    if unknown := changes.keys() - PARTS.keys():
        known = ", ".join(sorted([*PARTS, "bounds", "objective"]))
        raise InputError(f"A recipe has no {min(unknown)}. It has {known}.")
    check_choice(flag("objective"), objective, objectives.OBJECTIVES)
    found, kind = checked(PARTS, changes), objectives.named(objective)
    for option in OF_OBJECTIVES:
        if option in found and not kind.takes(option):
            raise belongs_elsewhere(option)
    kind.check(data.shape, found)
    if kind.needs_labels:
        data.need_labels(flag("objective", objective))
    if found.get("mirror") and data.is_table:
        raise InputError(f"{flag('mirror')} is for images, and {data.name} is a table.")
    if found.get("augment") and not data.pixels:
        raise InputError(f"{flag('augment')} is for images of pixels, which {data.name} lacks.")
    return found


def belongs_elsewhere(option: str) -> InputError:
    choices = " or ".join(flag("objective", user) for user in objectives.users(option))
    return InputError(f"{flag(option)} belongs to another objective. Choose {choices}.")


def own_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `train_encoder` that choose the objective and set its options."""
    kind = objectives.named(settings["objective"])
    own = {name: settings[name] for name in OF_OBJECTIVES if kind.takes(name)}
    return {"objective": settings["objective"], **own}


def picked(settings: dict[str, Any], owner: type) -> dict[str, Any]:
    """Those that a class of settings declares."""
    return {name: settings[name] for name in declared(owner)}
