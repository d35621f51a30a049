"""Measuring one encoder that may be costly, within an `Effort`."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from .. import _procedures
from .._attacks.accuracy import evaluate, with_finite_logits
from .._attacks.campaign import Campaign
from .._callables import FEW, UNCHANGED, Encode, Traced, as_traced, in_batches
from .._estimators.masking import unmasked
from .._estimators.retained import retained_information
from .._estimators.split import Split, split_examples
from .._estimators.vulnerability import critics_estimates
from .._messages import Progress
from .._precision import true_float32
from .._threat import check_dataset
from .._training.heads import Classifier, train_head
from .._training.presets import get_preset
from ..recipes import Recipe
from . import stages
from .effort import ATTACK_STEPS, Effort, share
from .frame import Run

_MOST_FOR_RETAINED = 10_000


@dataclasses.dataclass(frozen=True)
class Gauge:
    """`recipe` has the data and the ball. Give `encode` to `remember` first."""

    run: Run
    encode: Traced
    recipe: Recipe
    effort: Effort

    def at(self, radius: float) -> "Gauge":
        return dataclasses.replace(self, recipe=self.recipe.replace(radius=radius))

    @property
    def train(self) -> tuple[np.ndarray, np.ndarray]:
        data, most = self.recipe.data, self.effort.train
        return check_dataset(data.x_train[:most], self.recipe.ball, 2, lazily=True), data.y_train[
            :most
        ]

    @property
    def tests(self) -> np.ndarray:
        return check_dataset(self.recipe.data.x_test, self.recipe.ball, 1)

    @_procedures.scores
    def codes(self, progress: Progress) -> None:
        """Computes the clean codes, which everything else then finds."""
        train = self.train[0][:_MOST_FOR_RETAINED]
        parts = [x[i : i + 4 * FEW] for x in (train, self.tests) for i in range(0, len(x), 4 * FEW)]
        for done, part in enumerate(parts, start=1):
            in_batches(self.encode, part)
            progress(done, len(parts))

    def _split(self, train: int, tests: int | None) -> tuple[np.ndarray, Split]:
        x, held = self.train[0][:train], self.tests[:tests]
        size = self.recipe.settings["batch_size"] or self.effort.batch_size
        split = split_examples(self._keys[0], len(x) + len(held), size, len(held))
        return np.concatenate([x, held])[split.order], split

    @property
    def _keys(self) -> Any:
        return jax.random.split(stages.key(self.run, "information"), 4)

    @property
    def _head(self) -> dict[str, Any]:
        options = {"batch_size": 128, **self.effort.head}
        size = min(options["batch_size"], self.recipe.settings["batch_size"] or math.inf)
        return options | {"batch_size": size}

    @functools.cached_property
    def attackable(self) -> tuple[Traced, bool]:
        """The encoder, with repaired derivatives if it needs them, and whether it does."""
        x, split = self._split(_MOST_FOR_RETAINED, None)
        with true_float32():
            return unmasked(self._keys[2], self.encode, x[split.test[0]], self.recipe.ball)

    @_procedures.scores
    def retained(self, progress: Progress) -> dict[str, Any]:
        (x, split), ball = self._split(_MOST_FOR_RETAINED, None), self.recipe.ball
        if self.effort.head:
            split = dataclasses.replace(split, validation=split.validation[:1])
        steps = share(self.effort.probing, self.recipe.settings["critic_steps"])
        probe = {**self._head, "steps": steps}
        encode, masked = self.attackable
        found = retained_information(
            self._keys[1], encode, x, ball, split, ATTACK_STEPS, probe, progress
        )
        return {"retained": dataclasses.asdict(found), "masked": masked}

    @_procedures.scores
    def critics(self, progress: Progress) -> dict[str, Any]:
        x, split = self._split(self.effort.critic_train, self.effort.critic_tests)
        steps = self.recipe.settings["critic_steps"]
        counts = steps, share(self.effort.contested, steps), ATTACK_STEPS
        found = critics_estimates(
            tuple(self._keys[1:]), self.attackable[0], x, self.recipe.ball, split, *counts, progress
        )
        named = dict(zip(("clean", "attacked", "attacked_frozen"), map(vars, found), strict=True))
        return named | {"drop": found[0].nats - found[1].nats}

    def probe(
        self, head: nn.Module, progress: Progress, checkpoint: Path | None = None
    ) -> Classifier:
        options = {**self.recipe.head, **self._head, "progress": progress, "checkpoint": checkpoint}
        if self.effort.head:
            options["step_fraction"] = 1.5 / options["attack_steps"]
        key, ball = stages.key(self.run, "head"), self.recipe.ball
        return train_head(key, self.encode, *self.train, ball, head=head, **options).logits

    @_procedures.scores
    def accuracy(
        self,
        logits: Encode,
        progress: Progress,
        y: np.ndarray | None = None,
        earlier: np.ndarray | None = None,
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The figures and the worst points. `earlier` are those of a smaller radius."""
        x, options, model = self.tests, self.recipe.accuracy, as_traced(with_finite_logits(logits))
        clean = logits.on_clean(x) if isinstance(logits, Classifier) else in_batches(model, x)
        y = self.recipe.data.y_test if y is None else y
        # Small batches waste little on padding, and a costly model fills a CPU with them.
        size = options["batch_size"] or (FEW // 2 if jax.default_backend() == "cpu" else None)
        campaign = Campaign(
            stages.key(self.run, "accuracy"), model, x, y, self.recipe.ball, clean, size
        )
        campaign.budget = self.effort.attack_budget * max(len(x), self.effort.examples)
        found, _ = evaluate(
            campaign, options["pgd_steps"], options["pgd_step_size"], progress, earlier
        )
        return stages.figures(found) | {"cut_short": campaign.cut}, found.x_adv

    def baseline(self, head: nn.Module) -> dict[str, Any]:
        """What the raw inputs give, with `head` if there are labels. No effort is spared on it."""
        if not self.recipe.data.labels:
            return dataclasses.replace(self, encode=UNCHANGED).retained(lambda done, total: None)
        usual = get_preset("cpu", len(self.recipe.data.x_train))
        steps = min(usual.head_steps, 4 * self.recipe.settings["head_steps"])
        recipe = self.recipe.replace(head_steps=steps)
        return stages.on_raw_inputs(self.run, head, recipe, quiet=True)
