"""What a measure is given: one encoder and its classifiers, at one radius."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from .._backend.batches import in_batches
from .._backend.devices import true_float32
from .._backend.sizes import MOST_TO_TRAIN, at_once
from .._core.callables import Encode, Traced
from .._core.messages import Progress
from .._core.stochastic import draws_of, one_draw
from .._core.threat import Ball, check_dataset
from .._data import attacker
from .._data.dataset import Dataset
from .._estimators.masking import unmasked
from .._estimators.split import Split, split_examples
from .._store import files
from .._training.heads import Classifier, train_head
from ..nets import MLPHead
from .effort import Effort

_STAGES = ("encoder", "head", "accuracy", "information", "examples", "features")
MOST_FOR_INFORMATION = 10_000  # Training examples.


def stage_key(seed: int, stage: str) -> Array:
    """The same for every encoder, so that they share initial weights, batches and attacks."""
    return jax.random.fold_in(jax.random.key(seed), _STAGES.index(stage))


def codes_of(encode: Traced, x: np.ndarray) -> np.ndarray:
    """Flat, as a search takes them."""
    return in_batches(encode, x).reshape(len(x), -1).astype(np.float32)


@dataclasses.dataclass
class Head:
    """A classifier to score.

    Attributes:
        bare: The same without our chunks and guards around it, which could not be bounded.
        y: The test labels, if it numbers the classes in its own way.
        worst: The worst points so far. Radii rise, so these are tried again at the next.
        smallest: The breaking radii of the first examples, and their points.
        spent: The gradients that went into those.
    """

    logits: Encode
    bare: Encode | None = None
    y: np.ndarray | None = None
    worst: np.ndarray | None = None
    smallest: tuple[np.ndarray, np.ndarray] | None = None
    spent: float = 0.0


@dataclasses.dataclass(frozen=True)
class Case:
    """Only the first five fields are required.

    Attributes:
        name: Tells its parts from those of the run's other cases.
        settings: The run's, with this case's `radius`.
        main: Whether it is the encoder or radius that the report is about.
        folder: Where finished parts are kept.
        heads: Its classifiers. None stands for a probe that is yet to be trained.
        first: The names of those to score before all else.
        sampled: Those that are controls, and so are scored on the effort's `sample`.
        proved: Those to bound.
        branched: Those of them that branching goes on with, unless --branches is 0.
        probing: Keywords of a probe's `train_head`, which the effort overrules.
        baseline: Those of the head on the raw inputs, with `head` itself.
        bare: The encoder, as in `Head`.
        costly: Whether its gradients take much memory.
        on_bounds: Whether it was trained on interval bounds.
        original: The encoder that it was hardened from.
        teacher: An encoder whose codes say which inputs are alike.
        parts: The names of those to measure, or None for all.
        headline: The head that a training run leads with.
        farthest: The largest radius at which examples are broken, or 0 for no curves.
        searched: Whether its codes are fit to search with, as a classifier's logits are not.
        ours: Whether all its code is, so that two measures may run at once.
        found: The figures of the measures that have run, by their keys.
        told: Those of them that come before any unfinished measure, in their order.
    """

    name: str
    encode: Traced
    data: Dataset
    settings: dict[str, Any]
    effort: Effort
    main: bool = True
    folder: Path | None = None
    heads: dict[str, Head | None] = dataclasses.field(default_factory=dict)
    first: tuple[str, ...] = ()
    sampled: tuple[str, ...] = ()
    proved: tuple[str, ...] = ()
    branched: tuple[str, ...] = ()
    probing: dict[str, Any] = dataclasses.field(default_factory=dict)
    baseline: dict[str, Any] = dataclasses.field(default_factory=dict)
    bare: Encode | None = None
    costly: bool = False
    on_bounds: bool = False
    original: Traced | None = None
    teacher: Encode | None = None
    parts: frozenset[str] | None = None
    headline: str | None = None
    farthest: float = 0.0
    searched: bool = False
    ours: bool = False
    found: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)
    told: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)
    _lock: Any = dataclasses.field(default_factory=threading.Lock, init=False)

    def key(self, stage: str) -> Array:
        return stage_key(self.settings["seed"], stage)

    def wants(self, part: str) -> bool:
        return self.parts is None or part in self.parts

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        return files.once(self.folder, name, work) if self.folder else work()

    def journal(self, name: str) -> files.Journal:
        return files.Journal(self.folder, f"{self.name}-{name}-so-far")

    def on_a_sample(self) -> "Case":
        count = self.effort.sample or len(self.data.x_test)
        return dataclasses.replace(self, data=self.data.first_tests(count))

    @functools.cached_property
    def draws(self) -> int:
        """The keys for each gradient of a random encoder, or 0."""
        return draws_of(self.encode, self.data.x_test)

    @functools.cached_property
    def ball(self) -> Ball:
        return attacker.ball_of(self.settings, self.data)

    @property
    def widest(self) -> Ball:
        return attacker.ball_of(attacker.at_radius(self.settings, self.farthest), self.data)

    @property
    def batching(self) -> tuple[int | None, int]:
        """The `batch_size` and the `unit` of its campaigns."""
        return self.settings["batch_size"], self.effort.unit

    @property
    def attack_budget(self) -> float:
        """For all the attacks on one classifier or search."""
        return self.effort.attack_budget * max(len(self.data.x_test), self.effort.examples)

    @property
    def queries(self) -> int:
        return min(len(self.data.x_test), self.effort.queries)

    @functools.cached_property
    def train(self) -> np.ndarray:
        """The training inputs that the effort allows."""
        return check_dataset(self.data.x_train[: self.effort.train], self.ball, 2, lazily=True)

    @functools.cached_property
    def tests(self) -> np.ndarray:
        return check_dataset(self.data.x_test, self.ball, 1)

    @property
    def probe_budget(self) -> dict[str, Any]:
        """The effort's keywords for `train_head`."""
        options = {"batch_size": 128, **self.effort.head}
        usual = options["batch_size"]
        if self.effort.head:
            usual = at_once(self.encode, self.data.x_test, usual, MOST_TO_TRAIN)
            return options | {"batch_size": self.settings["batch_size"] or usual}
        return options | {"batch_size": min(usual, self.settings["batch_size"] or usual)}

    def probe_cost(self, steps: int) -> float:
        """In gradients. Each step also encodes the attacked batch."""
        options = self.probe_budget
        return steps * options["batch_size"] * (options.get("attack_steps", 3) + 0.5)

    def probe(self, head: nn.Module, progress: Progress | None, **more: Any) -> Classifier:
        options = {"steps": self.settings["head_steps"], **self.probing, **self.probe_budget}
        if self.effort.head:
            options["step_fraction"] = 1.5 / options["attack_steps"]
        examples = self.train, self.data.y_train[: len(self.train)]
        options |= {"head": head, "progress": progress, **more}
        return train_head(self.key("head"), self.encode, *examples, self.ball, **options).logits

    def head(self, name: str, progress: Progress | None = None) -> Head:
        """That classifier, which is trained now if it must be."""
        if (found := self.heads[name]) is None:
            probe = self.probe(MLPHead(self.data.classes), progress)
            bare = dataclasses.replace(probe, encode=self.bare or self.encode)
            found = self.heads[name] = Head(probe, bare)
        return found

    def labels_for(self, head: Head) -> np.ndarray:
        """The test labels, as that classifier numbers them."""
        return self.data.y_test if head.y is None else head.y[: len(self.data.y_test)]

    @property
    def information_keys(self) -> Any:
        """Those that `vulnerability` would draw."""
        return jax.random.split(self.key("information"), 4)

    @property
    def most_held(self) -> int:
        """The most examples of each set for an estimator, which holds them several times over."""
        return self.effort.values // math.prod(self.data.shape)

    def split(self, train: int, tests: int | None = None) -> tuple[np.ndarray, Split]:
        """Up to so many training and test inputs, as an estimator takes them."""
        x, held = self.train[: min(train, self.most_held)], self.tests[:tests][: self.most_held]
        size = self.settings["batch_size"] or self.effort.batch_size
        split = split_examples(self.information_keys[0], len(x) + len(held), size, len(held))
        return np.concatenate([x, held])[split.order], split

    @property
    def attackable(self) -> tuple[Traced, bool]:
        """The encoder, with repaired derivatives if it needs them, and whether it does."""
        with self._lock:  # Two measures may ask at once.
            return self._attackable

    @functools.cached_property
    def _attackable(self) -> tuple[Traced, bool]:
        x, split = self.split(MOST_FOR_INFORMATION)
        checked = one_draw(self.encode) if self.draws else self.encode
        with true_float32():
            encode, masked = unmasked(
                self.information_keys[2], checked, x[split.test[0]], self.ball
            )
        return self.encode if self.draws else encode, masked
