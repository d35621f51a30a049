"""Named tuning: a ball, a network and budgets that suit some data, for use on any."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import numpy as np

from .._core.checks import check_choice, check_number
from .._core.messages import InputError, flag, note
from .._core.scaling import useful_spread
from .._core.threat import Ball
from .._data import attacker
from .._data.dataset import Dataset
from .._training import objectives
from .._training.objectives.base import BuiltIn
from .._training.presets import get_preset, table_steps
from .._training.settings import HeadTraining, Training
from ..nets import Encoder
from ..nets._catalog import ENCODERS, name_of
from ..nets._conv import is_image
from ..nets._interval import suited
from ..nets._standardised import Scaling, standardised
from . import _named, _parts

__all__ = ["Recipe", "get"]

_LARGE = 20_000  # Training examples, from which an objective's own tuning applies.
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
            radius = check_number("radius", settings["radius"])
            settings = attacker.at_radius(self.settings, radius) | settings
        return dataclasses.replace(self, settings=self.settings | settings)

    @property
    def ball(self) -> Ball:
        """The attacker to train heads against, and to score with."""
        return attacker.ball_of(self.settings, self.data)

    @property
    def training_ball(self) -> Ball:
        """The attacker to train an encoder or a classifier against: `overshoot` times as large."""
        return attacker.ball_of(self.settings, self.data, self.settings["overshoot"])

    @property
    def encoder(self) -> dict[str, Any]:
        """Keywords for `train_encoder`, with the recipe's objective and its options."""
        options = self.classifier | _parts.own_options(self.settings)
        if self._objective.needs_labels:
            options["labels"] = self.data.y_train
        if self._scaling:
            preset, shape = self.settings["preset"], self.data.shape
            options |= self._objective.fitted(preset, shape, self._scaling)
        return options

    @property
    def classifier(self) -> dict[str, Any]:
        """Keywords for `train_classifier`, or for `train_encoder` with an objective of your own."""
        options = _parts.picked(self.settings, Training)
        encoder = standardised(self._network(), self._scaling)
        return {"preset": self.settings["preset"], **options, "encoder": encoder}

    @property
    def head(self) -> dict[str, Any]:
        """Keywords for `train_head`. Heads see mirrored images only beside augmented ones."""
        options = _parts.picked(self.settings, HeadTraining) | self._objective.head_options
        options |= {"preset": self.settings["preset"], "steps": self.settings["head_steps"]}
        if self._objective.on_bounds:
            options["certified"] = True
        if self._objective.on_bounds or not self.settings["augment"]:
            del options["mirror"], options["augment"]
        return options

    @property
    def mlp(self) -> nn.Module:
        """The MLP head that the train command fits under this objective, to pass as `head=`."""
        return self._objective.mlp_head(self.data.classes)

    @property
    def accuracy(self) -> dict[str, Any]:
        """Keywords for `robust_accuracy`."""
        options = {name: self.settings[name] for name in ("pgd_steps", "batch_size")}
        return options | {"pgd_step_size": attacker.pgd_step(self.settings, self.data)}

    @property
    def information(self) -> dict[str, Any]:
        """Keywords for `vulnerability`."""
        return {
            "steps": self.settings["critic_steps"],
            "batch_size": self.settings["batch_size"] or 256,
        }

    @property
    def _objective(self) -> type[BuiltIn]:
        return objectives.named(self.settings["objective"])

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
        name, data = self.settings["network"], self.data
        usual = get_preset(self.settings["preset"], 1).encoder
        width = self.settings["width"] or usual.width
        own = self._objective.network(self.training_ball, data.pixels)
        if name == "interval":
            own = suited(self.training_ball, data.pixels)
        if own is not None and name in (None, "interval"):
            return own.clone(width=width) if hasattr(own, "width") else own
        entry = ENCODERS[name or ("baseline-h" if is_image(data.shape) else "mlp")]
        if entry.kind is not Encoder:
            return entry.sized(width)
        usual = usual.clone(width=width, centred=usual.centred and data.pixels)
        large = self.settings["preset"] == "cpu" and len(data.x_train) >= _LARGE
        return self._objective.adapted(usual, large)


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
        **changes: Any flag of that command that shapes the training or the scoring, such as
            `objective`, `network`, `steps`, `overshoot` or `bounds` (two numbers, or "none").
            None changes nothing.

    Examples:
        >>> recipe = rj.recipes.get("fashion-mnist", rj.load_dataset("digits"), steps=500)
        >>> print(recipe.ball.radius, recipe.training_ball.radius, recipe.encoder["steps"])
        0.1 0.13 500
    """
    _named.check_data(data)
    named = _named.find(name, data)
    check_choice("preset", preset, ("cpu", "paper"))
    name = name or _named.own_name(data)
    threat = {"radius": radius, "scale": radius, "bounds": changes.pop("bounds", None)}
    asked = changes.pop("objective", None)
    objective = asked or objectives.default(preset, data.shape)
    given = _parts.given(objective, changes, data)
    attack, data = _named.attack(named, data, norm, radius, threat["bounds"])

    hardens = objectives.named(objective).hardens
    base = get_preset(preset, len(data.x_train), hardens)
    settings = _parts.defaults(objective) | attack | {"preset": preset}
    settings["width"] = None if hardens else base.encoder.width
    for part in ("steps", "head_steps", "critic_steps", "attack_steps", "step_fraction"):
        settings[part] = getattr(base, part)
    if data.is_table and (objective, preset) == ("neighbour", "cpu"):
        settings["steps"] = table_steps(len(data.x_train))
    settings |= _tuning(name, named, settings, data)
    unchosen = {*_parts.PARTS} - {*given}
    unchosen |= {part for part, value in (threat | {"objective": asked}).items() if value is None}
    recipe = Recipe(name, settings, frozenset(unchosen), data)
    if hardens:
        return recipe.replace(**given)
    given |= _chosen_network(recipe, given)
    # Its weight was chosen for the usual networks in L∞. A deep one's bounds are far wider.
    if (objective, preset, norm, given["network"]) == ("neighbour", "cpu", "linf", None):
        given.setdefault("narrowing", _named.TABLE_NARROWING if data.is_table else named.narrowing)
    return recipe.replace(**given)


def _tuning(
    name: str | None, named: _named.Named, settings: dict[str, Any], data: Dataset
) -> dict[str, Any]:
    """What the recipe and the objective change in the preset."""
    objective, paper = objectives.named(settings["objective"]), settings["preset"] == "paper"
    tuning = dict(named.tuning if objective.tuning is None else objective.tuning)
    if objective.hardens:  # The rest is for training from scratch.
        tuning = {"mirror": True} if tuning.get("mirror") else {}
    if paper or (objective.tuning and len(data.x_train) < _LARGE):
        tuning = {}
    if paper or objective.as_published:
        # The paper trains against the attack that it tests with.
        tuning |= {"attack_steps": named.pgd_steps, "step_fraction": named.pgd_fraction}
        if named.augmented:
            tuning |= {"mirror": True, "augment": True} if data.pixels else {"mirror": True}
    usual_ball = (settings["norm"], settings["radius"]) == ("linf", named.radius)
    if name == _named.own_name(data) and not usual_ball:
        # It was chosen for this set's usual ball, and could collapse the encoder in another.
        tuning.pop("overshoot", None)
    unfit = sorted({"augment", "mirror", "width"} & tuning.keys())
    if unfit and not is_image(data.shape):
        note(f"The {name} recipe's {' and '.join(unfit)} are for images, so they are left out.")
        return {part: value for part, value in tuning.items() if part not in unfit}
    return tuning


def _chosen_network(recipe: Recipe, given: dict[str, Any]) -> dict[str, Any]:
    """Checks `network` and `width`. The usual network is None, so that its name resumes a run."""
    image, usual = is_image(recipe.data.shape), recipe._network()
    network = given.get("network")
    if network is not None:
        check_choice(flag("network"), network, ENCODERS)
        if ENCODERS[network].width and not image:
            raise InputError(
                f"{flag('network', network)} is for images of at least 8×8. Choose mlp."
            )
    module = recipe.replace(network=network)._network()
    if "width" in given and not (image and {"width", "growth"} & vars(module).keys()):
        raise InputError(
            f"{flag('width')} is for convolutional networks, on images of at least 8×8. These data "
            f"get the {name_of(module) or type(module).__name__} network."
        )
    return {"network": None if network == name_of(usual) else network}
