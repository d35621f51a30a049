"""Named tuning: a ball, a network and budgets that suit some data, for use on any."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import numpy as np

from ._checks import check_choice, check_count, check_number, check_positive
from ._data import attacker
from ._data.dataset import Dataset
from ._messages import InputError, flag, note
from ._scaling import useful_spread
from ._threat import NORMS, Ball
from ._training import objectives
from ._training.presets import get_preset
from .nets import IntervalEncoder, MLPCritic
from .nets._catalog import ENCODERS
from .nets._conv import is_image
from .nets._interval import tolerance_for
from .nets._standardised import Scaling, standardised

__all__ = ["Recipe", "get"]


@dataclasses.dataclass(frozen=True)
class _Named:
    """The attack is that of Zhu et al. (2020, D.1). `tuning` changes only the cpu preset."""

    radius: float | None = None
    pgd_fraction: float = 0.25  # PGD's step, over the radius.
    pgd_steps: int = 10
    tuning: dict[str, Any] = dataclasses.field(default_factory=dict)
    augmented: bool = False  # Whether the authors' code mirrors and augments it.


_RECIPES = {
    "cifar10": _Named(
        8 / 255,
        0.01 * 255 / 8,
        7,
        {"overshoot": 1.25, "mirror": True, "steady": True, "width": 32, "steps": 9000}
        | {"head_steps": 2000, "attack_steps": 2, "step_fraction": 0.75},
        augmented=True,
    ),
    "digits": _Named(0.1),
    "fashion-mnist": _Named(0.1, 0.2, 10, {"overshoot": 1.3, "steps": 12_000, "head_steps": 1500}),
    "mnist": _Named(0.3, 1 / 3, 10, {"overshoot": 1.15}),
    "svhn": _Named(4 / 255, 0.005 * 255 / 4),
    "usps": _Named(0.1),
}
# Under the cpu preset these objectives have a tuning of their own, for data of at least this size.
_OWN_TUNING: dict[str, dict[str, Any]] = {
    "local": {"width": 32, "steps": 4000, "head_steps": 2000},
    "certified": {"steps": 14_000, "head_steps": 4000, "overshoot": 1.15},
}
_LARGE = 20_000
_LOCAL_CODE = 256  # The authors' is 64. On a short budget this gains the most for its cost.
_COUNTS = (
    "width",
    "steps",
    "head_steps",
    "critic_steps",
    "attack_steps",
    "pgd_steps",
    "neighbours",
)
_SIZES = ("step_fraction", "pgd_step_size", "overshoot", "temperature")
_PARTS = (
    *_COUNTS,
    *_SIZES,
    "batch_size",
    "bounds",
    "objective",
    "network",
    "beta",
    "clean_critic",
    "mirror",
    "augment",
    "steady",
    "bfloat16",
)
_OF_OBJECTIVES = ("beta", "clean_critic", "neighbours", "temperature", "steady")
_OF_ALL_TRAINING = ("preset", "batch_size", "attack_steps", "step_fraction")
_LEAST_TRAIN, _LEAST_TEST = 32, 8
_SCALING_SAMPLE = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """The settings for one data set, and the keywords that they give each call.

    Attributes:
        name: The recipe's name, or None for the plain preset.
        settings: Every part with its default filled in, as `results.json` has them.
        defaults: The names of the settings that nobody chose. In a folder that was begun
            earlier, `open_run` gives these their stored values.
        data: The data set that it is for.
    """

    name: str | None
    settings: dict[str, Any]
    defaults: frozenset[str] = dataclasses.field(repr=False)
    data: Dataset = dataclasses.field(repr=False)

    def replace(self, **settings: Any) -> "Recipe":
        """The same with other `settings`, for a variant such as `radius=0`.

        PGD's step stays in proportion to the radius. Nothing else follows a change.
        """
        if unknown := settings.keys() - self.settings.keys():
            raise InputError(f"A recipe has no {min(unknown)}. It has {', '.join(self.settings)}.")
        if "radius" in settings:
            radius, before = check_number("radius", settings["radius"]), self.settings["radius"]
            step = self.settings["pgd_step_size"] * radius / before if before else radius / 4
            settings.setdefault("pgd_step_size", step)
        return dataclasses.replace(self, settings=self.settings | settings)

    @property
    def ball(self) -> Ball:
        """The attacker to train heads against, and to score with."""
        return self._ball(1.0)

    @property
    def training_ball(self) -> Ball:
        """The attacker to train an encoder or a classifier against: `overshoot` times as large."""
        return self._ball(self.settings["overshoot"])

    @property
    def encoder(self) -> dict[str, Any]:
        """Keywords for `train_encoder`, with the recipe's objective and its options."""
        name = self.settings["objective"]
        options = {**self._picked(*_OF_OBJECTIVES), "labels": self.data.y_train}
        if self._scaling:
            preset = get_preset(self.settings["preset"], 1)
            critic = preset.critic_for(self.data.shape, name) if name == "local" else MLPCritic()
            options["critic"] = standardised(critic, self._scaling)
        own = {option: v for option, v in options.items() if objectives.takes(name, option)}
        return {**self.classifier, "objective": name, **own}

    @property
    def classifier(self) -> dict[str, Any]:
        """Keywords for `train_classifier`, or for `train_encoder` with an objective of your own."""
        shared = self._picked(*_OF_ALL_TRAINING, "steps", "mirror", "augment", "bfloat16")
        return {**shared, "encoder": standardised(self._network(), self._scaling)}

    @property
    def head(self) -> dict[str, Any]:
        """Keywords for `train_head`."""
        options = self._picked(*_OF_ALL_TRAINING) | {"steps": self.settings["head_steps"]}
        if self.settings["objective"] == "certified":
            return options | {"certified": True}
        options |= self._picked("mirror", "augment") if self.settings["augment"] else {}
        return options | ({"start": "clean"} if self.settings["objective"] == "local" else {})

    @property
    def accuracy(self) -> dict[str, Any]:
        """Keywords for `robust_accuracy`."""
        size = self.settings["pgd_step_size"] * np.asarray(self._units or 1.0)
        return {**self._picked("pgd_steps", "batch_size"), "pgd_step_size": size}

    @property
    def information(self) -> dict[str, Any]:
        """Keywords for `vulnerability`."""
        return {
            "steps": self.settings["critic_steps"],
            "batch_size": self.settings["batch_size"] or 256,
        }

    def _picked(self, *names: str) -> dict[str, Any]:
        return {name: self.settings[name] for name in names}

    @property
    def _units(self) -> tuple[float, ...] | None:
        return self.data.deviations if self.settings["scale"] == "sd" else None

    def _ball(self, factor: float) -> Ball:
        norm, radius, bounds = self._picked("norm", "radius", "bounds").values()
        return attacker.make_ball(norm, radius * factor, bounds, self._units, self.data.fixed)

    @functools.cached_property
    def _scaling(self) -> Scaling | None:
        """For each column or channel. Pixels in [0, 1] need none."""
        data, ball = self.data, self.ball
        if data.pixels:
            return None
        x = data.x_train[:_SCALING_SAMPLE].reshape(-1, data.shape[-1])
        spread = useful_spread(x, ball.norm, ball.radius if data.is_table else 0.0)
        return {"mean": x.mean(axis=0, dtype=np.float64).tolist(), "gain": (1 / spread).tolist()}

    def _network(self) -> nn.Module:
        found = ENCODERS[
            self.settings["network"] or _usual_network(self.data, self.settings["objective"])
        ]
        if found.kind is IntervalEncoder:
            tolerance = tolerance_for(self.training_ball, self.data.pixels)
            return IntervalEncoder(self.settings["width"], tolerance=tolerance)
        sizes = {found.width: max(self.settings["width"] // found.narrow, 1)} if found.width else {}
        usual = get_preset(self.settings["preset"], 1).encoder
        if self.settings["objective"] == "local":
            usual = usual.clone(batch_norm=True, centred=False)
            if self.settings["preset"] == "cpu" and len(self.data.x_train) >= _LARGE:
                usual = usual.clone(features=_LOCAL_CODE)
        if found.kind is type(usual):
            return usual.clone(centred=usual.centred and self.data.pixels, **sizes)
        return found.kind(**found.fixed, **sizes)


def get(
    name: str | None,
    data: Dataset,
    *,
    preset: str = "cpu",
    norm: str = "linf",
    radius: float | str | None = None,
    **changes: Any,
) -> Recipe:
    """A named recipe, fitted to `data`. It is what `robust-jax train --recipe NAME` uses.

    Args:
        name: "digits", "mnist", "fashion-mnist", "cifar10", "svhn" or "usps". None picks a named
            data set's own, and the plain preset for any other data.
        data: From `load_dataset`.
        preset: "cpu", or "paper", which takes only the recipe's attack and none of its tuning.
        norm: "linf", "l2" or "l1". Only the first has a default radius.
        radius: A number, or text such as "8/255" or "0.1sd".
        **changes: Any of `bounds` (two numbers, or "none"), `objective`, `beta`, `clean_critic`,
            `neighbours`, `temperature`, `steady`, `network`, `width`, `overshoot`, `mirror`,
            `augment`, `bfloat16`, `batch_size`, `steps`, `head_steps`, `critic_steps`,
            `attack_steps`, `step_fraction`, `pgd_steps` and `pgd_step_size`. Each means what its
            flag does, and None changes nothing.

    Examples:
        >>> recipe = rj.recipes.get("fashion-mnist", rj.load_dataset("digits"), steps=500)
        >>> print(recipe.ball.radius, recipe.training_ball.radius, recipe.encoder["steps"])
        0.1 0.13 500
    """
    _check_data(data)
    given = _checked(changes, data)
    if name is not None:
        check_choice(flag("recipe", argument="name"), name, _RECIPES)
    name = name or own_name(data)
    named, base = _RECIPES.get(name or "", _Named()), get_preset(preset, len(data.x_train))
    check_choice("norm", norm, NORMS)
    if radius is None:
        radii = attacker.usual_radius(data, norm, named.radius)
    else:
        radii = attacker.parse_radii(str(radius))
    (size,), paper = radii.values, preset == "paper"
    attacker.refuse_a_slip(norm, radii.values, data)

    objective = given.get("objective", base.objective_for(data.shape))
    if objectives.takes(objective, "critic"):
        base.critic_for(data.shape, objective)  # Refuses data that it does not suit.
    tuning = {} if paper else dict(named.tuning)
    if not paper and objective in _OWN_TUNING:
        tuning = dict(_OWN_TUNING[objective]) if len(data.x_train) >= _LARGE else {}
    theirs = paper or objective == "local"
    if theirs and named.augmented:
        tuning |= {"mirror": True} | ({"augment": True} if data.pixels else {})
    if name == own_name(data) and (norm, size) != ("linf", named.radius):
        # It was chosen for this set's usual ball, and could collapse the encoder in another.
        tuning.pop("overshoot", None)
    if not is_image(data.shape) and (
        unfit := sorted({"augment", "mirror", "width"} & tuning.keys())
    ):
        note(f"The {name} recipe's {' and '.join(unfit)} are for images, so they are left out.")
        tuning = {part: value for part, value in tuning.items() if part not in unfit}
    for option in _OF_OBJECTIVES:
        if option in given and not objectives.takes(objective, option):
            users = (other for other in objectives.OBJECTIVES if objectives.takes(other, option))
            choices = " or ".join(flag("objective", user) for user in users)
            raise InputError(f"{flag(option)} belongs to another objective. Add {choices}.")
    if given.get("clean_critic") and given.get("beta") == 0:
        raise InputError(
            f"At {flag('beta', 0)} nothing is attacked. Leave {flag('clean_critic')} out."
        )
    if objectives.takes(objective, "labels"):
        data.need_labels(flag("objective", objective))
    settings = {
        "data": data.name,
        "data_sha256": data.checksum(),
        "norm": norm,
        "radius": size,
        "bounds": attacker.parse_bounds(None, data),
        "preset": preset,
        "objective": objective,
        "beta": 1.0 if objectives.takes(objective, "beta") else None,
        "network": None,
        "width": base.encoder.width,
        "steps": base.steps,
        "head_steps": base.head_steps,
        "critic_steps": base.critic_steps,
        "batch_size": None,
        # The paper trains against the attack that it tests with.
        "attack_steps": named.pgd_steps if theirs else base.attack_steps,
        "step_fraction": named.pgd_fraction if theirs else base.step_fraction,
        "pgd_steps": named.pgd_steps,
        "pgd_step_size": round(size * named.pgd_fraction, 12),
        "overshoot": 1.0,
        "mirror": False,
        "augment": False,
        "neighbours": 10,
        "temperature": 0.2,
        "steady": False,
        "clean_critic": False,
        "bfloat16": False,
        "scale": attacker.scale_of(radii, data, norm),
        "immutable": attacker.immutable(data),
    }
    defaults = {*_PARTS, *(("radius", "scale") if radius is None else ())} - {*given, "bfloat16"}
    recipe = Recipe(name, settings | tuning | given, frozenset(defaults), data)
    caveats = *attacker.caveats(data, recipe.ball), *attacker.below_zero(data, recipe.ball)
    if caveats == data.caveats:
        return recipe
    return dataclasses.replace(recipe, data=dataclasses.replace(data, caveats=caveats))


def own_name(data: Dataset) -> str | None:
    """A named set keeps its recipe when its files are not the official ones."""
    given = (data.source or {}).get("data")
    return next((name for name in (data.name, given) if name in _RECIPES), None)


def _usual_network(data: Dataset, objective: str | None) -> str:
    if objective == "certified":
        return "interval"
    return "baseline-h" if is_image(data.shape) else "mlp"


def _check_data(data: Dataset) -> None:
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


def _checked(changes: dict[str, Any], data: Dataset) -> dict[str, Any]:
    if unknown := changes.keys() - {*_PARTS}:
        raise InputError(f"A recipe has no {min(unknown)}. It has {', '.join(sorted(_PARTS))}.")
    given = {part: value for part, value in changes.items() if value is not None}
    for part, value in given.items():
        if part in _COUNTS:
            check_count(flag(part), value)
        elif part == "batch_size":
            check_count(flag(part), value, least=2)
        elif part in _SIZES:
            given[part] = check_positive(flag(part), value)
        elif part == "beta":
            given[part] = check_number(flag(part), value)
        elif part == "bounds":
            given[part] = attacker.parse_bounds(value, data)
        elif part in ("objective", "network"):
            check_choice(
                flag(part), value, ENCODERS if part == "network" else objectives.OBJECTIVES
            )
    usual = _usual_network(data, given.get("objective"))
    network = given.get("network", usual)
    if ENCODERS[network].width and not is_image(data.shape):
        raise InputError(f"{flag('network', network)} is for images of at least 8×8. Choose mlp.")
    if "width" in given and not (
        ENCODERS[network].width or (network == "interval" and is_image(data.shape))
    ):
        raise InputError(
            f"{flag('width')} is for convolutional networks, on images of at least 8×8. These data "
            f"get the {network} network."
        )
    if given.get("mirror") and data.is_table:
        raise InputError(f"{flag('mirror')} is for images, and {data.name} is a table.")
    if given.get("augment") and not data.pixels:
        raise InputError(f"{flag('augment')} is for images of pixels, which {data.name} lacks.")
    if given.get("network") == usual:
        given["network"] = None  # One spelling, so that both resume the same folder.
    return given
