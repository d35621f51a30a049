"""What suits each named data set, and the attack that a run is scored with."""

import dataclasses
from typing import Any

from .._core.checks import check_choice
from .._core.messages import InputError, flag
from .._core.threat import NORMS
from .._data import attacker
from .._data.dataset import Dataset

TABLE_NARROWING = 0.12

_LEAST_TRAIN, _LEAST_TEST = 32, 8


@dataclasses.dataclass(frozen=True)
class Named:
    """The attack is that of Zhu et al. (2020, D.1). `tuning` changes only the cpu preset."""

    radius: float | None = None
    pgd_fraction: float = 0.25  # PGD's step, over the radius.
    pgd_steps: int = 10
    tuning: dict[str, Any] = dataclasses.field(default_factory=dict)
    augmented: bool = False  # Whether the authors' code mirrors and augments it.
    narrowing: float = 0.0


RECIPES = {
    "cifar10": Named(
        8 / 255,
        0.01 * 255 / 8,
        7,
        {"overshoot": 1.25, "mirror": True, "steady": True, "width": 32, "steps": 9000}
        | {"head_steps": 2000, "attack_steps": 2, "step_fraction": 0.75},
        augmented=True,
    ),
    "digits": Named(0.1, narrowing=0.12),
    "fashion-mnist": Named(0.1, 0.2, 10, {"overshoot": 1.3, "steps": 12_000, "head_steps": 1500}),
    "mnist": Named(0.3, 1 / 3, 10, {"overshoot": 1.15}),
    "svhn": Named(4 / 255, 0.005 * 255 / 4),
    "usps": Named(0.1),
}


def own_name(data: Dataset) -> str | None:
    """A named set keeps its recipe when its files are not the official ones."""
    given = (data.source or {}).get("data")
    return next((name for name in (data.name, given) if name in RECIPES), None)


def find(name: str | None, data: Dataset) -> Named:
    """That recipe, or else the data's own, or else one that changes nothing."""
    if name is not None:
        check_choice(flag("recipe", argument="name"), name, RECIPES)
    return RECIPES.get(name or own_name(data) or "", Named())


def attack(
    named: Named, data: Dataset, norm: str, radius: float | str | None, bounds: Any
) -> tuple[dict[str, Any], Dataset]:
    """The settings that say what is attacked and how, and the data with any caveats on that."""
    check_choice("norm", norm, NORMS)
    if radius is None:
        radii = attacker.usual_radius(data, norm, named.radius)
    else:
        radii = attacker.parse_radii(str(radius))
    attacker.refuse_a_slip(norm, radii.values, data)
    (size,) = radii.values
    settings = {
        "data": data.name,
        "data_sha256": data.checksum(),
        "norm": norm,
        "radius": size,
        "scale": attacker.scale_of(radii, data, norm),
        "bounds": attacker.parse_bounds(bounds, data),
        "immutable": attacker.immutable(data),
        "pgd_steps": named.pgd_steps,
        "pgd_step_size": round(size * named.pgd_fraction, 12),
    }
    ball = attacker.ball_of(settings, data)
    caveats = *attacker.caveats(data, ball), *attacker.below_zero(data, ball)
    return settings, data if caveats == data.caveats else dataclasses.replace(data, caveats=caveats)


def check_data(data: Dataset) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset from load_dataset, not {type(data).__name__}.")
    if len(data.x_train) < _LEAST_TRAIN or len(data.x_test) < _LEAST_TEST:
        raise InputError(
            f"{data.name} leaves {len(data.x_train)} examples to train on and {len(data.x_test)} "
            f"to score. Give more: {_LEAST_TRAIN} and {_LEAST_TEST} are the least."
        )
    if data.fixed and all(data.fixed):
        raise InputError(
            f"Every column of {data.name} is categorical or immutable, so there is nothing to "
            "attack. Give it a numeric column that an attacker can change."
        )
    if data.labels and data.y_train.min() == data.y_train.max():
        raise InputError(f"The training examples of {data.name} have one class. Give two.")
