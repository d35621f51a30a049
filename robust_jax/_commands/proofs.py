"""The certificates in a report. A model that cannot be bounded goes without."""

from typing import Any

import numpy as np

from .. import _procedures
from .._callables import FEW, Encode, as_traced
from .._certificates.accuracy import BUDGET, check_rules, proofs
from .._certificates.program import NoRule
from .._hardness import ceiling
from .._messages import InputError, Progress
from .._threat import Ball, check_dataset
from ..recipes import Recipe


@_procedures.scores
def certified(
    logits: Encode,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    clean: float,
    costly: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """The share that is proved, or the operation that prevents it.

    Most networks' bounds are empty, so the rest are not tried if none of the first few is proved.
    """
    model, x = as_traced(logits), check_dataset(x, ball, 1)
    try:
        check_rules(model, x, ball)
    except NoRule as error:
        return {"certified": None, "unbounded": error.operation}
    if not np.any(ball.radius):
        return {"certified": clean, "unbounded": None}
    budgets = (None,) if costly else (None, BUDGET)
    proved = proofs(model, x[: 2 * FEW], y[: 2 * FEW], ball, budgets, None)
    if proved.any() and len(proved) < len(x):
        proved = proofs(model, x, y, ball, budgets, progress)
    return {"certified": float(proved.sum() / len(x)), "unbounded": None}


def ceiling_of(recipe: Recipe) -> float | None:
    """For the very examples that were scored, or None if they are too many."""
    x, y = recipe.data.x_test, recipe.data.y_test
    counts = np.unique_counts(y).counts
    try:
        ceiling.check_size(counts, "")
    except InputError:
        return None
    return ceiling.accuracy_ceiling(x, y, recipe.ball).accuracy if len(counts) > 1 else 1.0
