"""The parts of one model's audit, and what each costs."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from ..._callables import Encode, in_batches
from ..._estimators.features import feature_vulnerability
from ..._estimators.saliency import saliency
from ..._messages import Stages
from ..._threat import rows
from ..._training.heads import Classifier
from ...nets import MLPHead
from ...recipes import Recipe
from .. import attacked, proofs, stages
from ..classes import in_its_classes
from ..effort import Effort, share
from ..gauge import Gauge
from ..pace import Part, Schedule
from ..subject import Subject

_SALIENCY_EXAMPLES, _SALIENCY_TRAIN = 128, 2000
_VALUES_AT_ONCE = 2**17  # Features times the values in an example. It bounds the critics' memory.
_GUESS = 60  # Gradients for an example's robust accuracy: 11 if it falls at once, or hundreds.


def plan(
    subject: Subject, recipe: Recipe, radii: tuple[float, ...], features: int, effort: Effort
) -> dict[object, Part]:
    """In the order of the work. A part's key starts with the name of the file that keeps it."""
    data, steps = recipe.data, recipe.settings["critic_steps"]
    train, tests = len(data.x_train[: effort.train]), len(data.x_test)
    parts: dict[object, Part] = {
        ("codes",): ("clean codes", (min(train, 10_000) + tests) / 2, False)
    }
    attack = min(_GUESS, effort.attack_budget) * tests
    for k, radius in enumerate(radii):
        costs: dict[str, Part] = {
            "critics": ("the paper's measure", effort.critics_cost(steps, train, tests), False),
            "retained": ("retained information", effort.retained_cost(steps, tests), False),
        }
        if data.labels:
            costs["head"] = "training the probe", effort.head_cost(recipe.head["steps"]), False
            costs["probe"] = "attacking the probe", attack, True
        if subject.logits:
            costs["model"] = "attacking the model", attack, True
        parts |= {(f"radius-{k}", n): (t, c * bool(radius), g) for n, (t, c, g) in costs.items()}
    parts["features",] = "weakest features", features * effort.feature_cost(steps, train), False
    parts["evidence",] = (
        "saliency and examples",
        2 * _SALIENCY_EXAMPLES + 40 * attacked.SHOWN,
        False,
    )
    return parts


@dataclasses.dataclass
class Measures:
    """`gauge` is at the main radius."""

    subject: Subject
    gauge: Gauge
    bar: Schedule
    _probes: dict[float, Classifier] = dataclasses.field(default_factory=dict)
    _worst: np.ndarray | None = None

    def _probe(self, gauge: Gauge, key: object) -> Classifier:
        if (radius := gauge.recipe.settings["radius"]) not in self._probes:
            self._probes[radius] = gauge.probe(MLPHead(gauge.recipe.data.classes), self.bar[key])
        return self._probes[radius]

    def at_radius(self, name: str, radius: float) -> dict[str, Any]:
        """The radii must rise, since what broke the model at one is tried again at the next."""
        gauge, bar, data = self.gauge.at(radius), self.bar, self.gauge.recipe.data
        gauge.codes(bar["codes",])
        information = gauge.critics(bar[name, "critics"]) | gauge.retained(bar[name, "retained"])
        found: dict[str, Any] = {"information": information}
        if not data.labels:
            return found
        probe = self._probe(gauge, (name, "head"))
        found["probe"], _ = gauge.accuracy(probe, bar[name, "probe"])
        bare = dataclasses.replace(probe, encode=self.subject.bare[0])
        found["probe"] |= self._certified(gauge, bare, data.y_test, found["probe"])
        if logits := self.subject.logits:
            y = in_its_classes(self.subject, data).y_test
            found["model"], self._worst = gauge.accuracy(logits, bar[name, "model"], y, self._worst)
            found["model"] |= self._certified(gauge, self.subject.bare[1], y, found["model"])
        return found | {"ceiling": proofs.ceiling_of(gauge.recipe)}

    def _certified(self, gauge: Gauge, logits: Encode, y: np.ndarray, found: Any) -> dict[str, Any]:
        ball, costly = gauge.recipe.ball, self.subject.costly
        return proofs.certified(logits, gauge.tests, y, ball, found["clean"], costly)

    def features(self) -> dict[str, Any]:
        gauge, recipe, effort = self.gauge, self.gauge.recipe, self.gauge.effort
        x, steps = gauge.train[0][: effort.feature_examples or 640], recipe.settings["critic_steps"]
        codes = in_batches(gauge.encode, x[:256]).reshape(len(x[:256]), -1)
        spread = codes.std(axis=0, dtype=np.float64)
        index = np.sort(np.argsort(-spread, kind="stable")[: gauge.run.settings["features"]])
        size = recipe.information["batch_size"]
        at_once = _VALUES_AT_ONCE * min(size, 256) // 256
        # Each feature has its own pass through the model, so a costly one takes them in turn.
        count = len(index) if self.subject.costly else -(-len(index) * x[0].size // at_once)
        groups, found = np.array_split(index, min(count, len(index))), []
        report = Stages(self.bar["features",], [*map(len, groups)])
        for k, group in enumerate(groups):
            result = feature_vulnerability(
                stages.key(gauge.run, "features"),
                Partial(_some_features, gauge.encode, group),
                x,
                recipe.ball,
                steps=max(steps // 2, 1),
                attacked_steps=share(effort.contested, steps // 2),
                batch_size=min(size, 64),
                progress=report[k],
            )
            found.append(dataclasses.asdict(result))
        names = "clean", "attacked_frozen", "drop"
        nats = {name: np.concatenate([each[name] for each in found]) for name in names}
        order = np.argsort(-nats["drop"], kind="stable")
        ranked = {name: values[order].tolist() for name, values in {"index": index, **nats}.items()}
        return {**ranked, "cap": found[0]["cap"], "total": codes.shape[1]}

    def evidence(self) -> dict[str, Any]:
        """What the report draws: attacked examples, and input gradients."""
        gauge, logits, data = self.gauge, self.subject.logits, self.gauge.recipe.data
        key, steps = stages.key(gauge.run, "examples"), gauge.recipe.settings["critic_steps"]
        if logits:
            data = in_its_classes(self.subject, data)
        elif data.labels:
            logits = self._probe(gauge, ("evidence",))
        x, train = gauge.tests[:_SALIENCY_EXAMPLES], gauge.train[0][:_SALIENCY_TRAIN]
        maps = {"information": saliency(key, gauge.encode, x, train=train, steps=steps)}
        x = x if data.is_table else x[: attacked.SHOWN]
        y = data.y_test[: len(x)] if logits else None
        if logits:
            maps["loss"] = saliency(key, logits, x, y)
        # A column's gradient is per unit, and the attacker's reach in it may differ.
        radius = np.asarray(gauge.recipe.ball.radius, np.float32)
        reach = radius / radius.max()
        shown = attacked.find(key, gauge.encode, logits, x, y, gauge.recipe.ball)
        return {**vars(shown), "saliency": {n: np.nan_to_num(m * reach) for n, m in maps.items()}}


def _some_features(encode: Encode, index: Array, x: Array) -> Array:
    return rows(encode(x))[:, index]
