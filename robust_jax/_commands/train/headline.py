"""Choosing the head that the report leads with, and that `load` and `encode` give."""

import math
from typing import Any

import flax.linen as nn
import numpy as np

from ..._attacks.accuracy import WIDENING
from ..._backend import procedures
from ..._core.callables import Encode, as_traced
from ..._core.messages import TrainingError
from ..._data.dataset import Dataset
from ..._measures.accuracy import campaign_for
from ..._measures.case import Case, Head, stage_key
from ..._measures.certificates import prove
from ..._measures.effort import WHOLE
from ..._training.encoder import train_encoder
from ..._training.heads import train_head
from ...recipes import Recipe
from ..common.frame import Run

_CHEAP_STEPS = 1000
_MOST_STEPS, _MOST_EXAMPLES, _ATTACK_STEPS = 500, 2000, 30


def has_its_own_encoder(training: dict[str, Any]) -> bool:
    """An encoder learns a small set by heart, and so flatters the heads. It is cheap there too."""
    return bool(training["steps"] <= _CHEAP_STEPS)


def trial_scores(
    run: Run,
    recipe: Recipe,
    training: dict[str, Any],
    encode: Encode | None,
    heads: dict[str, nn.Module],
) -> dict[str, float]:
    """Of trial heads that have not seen the last sixth of the training examples.

    Without `encode`, a trial encoder with the keywords in `training` goes without them too.
    """
    data = recipe.data.for_validation().first_tests(_MOST_EXAMPLES)
    if not len(data.y_test) or len(np.unique(data.y_train)) < 2:
        return {}
    if encode is None:
        if "labels" in training:
            training = {**training, "labels": data.y_train}
        try:
            encode = train_encoder(
                stage_key(run.settings["seed"], "encoder"),
                data.x_train,
                recipe.training_ball,
                progress=run.progress("robust: trial encoder"),
                checkpoint=run.folder / "checkpoint-robust-encoder-trial.npz",
                **training,
            ).encode
        except TrainingError:  # The real one is sound, and must not be lost for this.
            return {}
    case, scores = Case("trial", as_traced(encode), data, run.settings, WHOLE), {}
    options = recipe.head
    options["steps"] = min(options["steps"], _MOST_STEPS)
    for name, head in heads.items():
        trained = train_head(
            case.key("head"),
            encode,
            data.x_train,
            data.y_train,
            recipe.ball,
            head=head,
            progress=run.progress(f"robust: trial {name} head"),
            checkpoint=run.folder / f"checkpoint-robust-{name}-trial.npz",
            **options,
        )
        scores[name] = _score(case, Head(trained.logits), bool(options.get("certified")))
    return scores


def error_of(scores: dict[str, float], data: Dataset) -> float:
    """Their standard error. A smaller lead is as likely to pick the worse head."""
    count, best = min(len(data.for_validation().x_test), _MOST_EXAMPLES), scores.get("mlp", 0)
    return math.sqrt(best * (1 - best) / max(count, 1))


@procedures.scores
def _score(case: Case, head: Head, by_proof: bool) -> float:
    if by_proof:
        return prove(case, head)["certified"] or 0.0
    campaign = campaign_for(case, head, case.ball)
    campaign.on_all(campaign.apgd(_ATTACK_STEPS, None, WIDENING[case.ball.norm]))
    return float(campaign.standing.mean())
