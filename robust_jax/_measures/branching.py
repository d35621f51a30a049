"""Branching on the examples that a classifier's attacks and plain bounds have both left open."""

import numpy as np

from .._attacks.accuracy import clopper_pearson
from .._backend.batches import in_batches
from .._certificates.settling import IN_COMMANDS, Verdicts, branch, is_small
from .._core.callables import as_traced
from .._core.messages import Progress
from . import classes
from .base import Found
from .case import Case
from .comparing import as_marks, from_marks

EXAMPLES = 1000


def branches(case: Case, name: str) -> int:
    """The most sub-problems for one example of that classifier."""
    if name not in case.branched or not np.any(case.ball.radius):
        return 0
    if (chosen := case.settings.get("branches")) is not None:
        return chosen
    head = case.head(name)
    return IN_COMMANDS * is_small(as_traced(head.bare or head.logits), case.tests, case.ball)


def settled(case: Case, name: str, proved: np.ndarray, most: int, progress: Progress) -> Found:
    """The figures that change. `proved` says what plain bounds have."""
    head, attacked = case.head(name), case.found["accuracy"][name]
    model, y = as_traced(head.bare or head.logits), case.labels_for(head)
    right = in_batches(as_traced(head.logits), case.tests).argmax(axis=1) == y
    # A part that an earlier release finished does not say which survived.
    survived = from_marks(attacked["survived"]) if "survived" in attacked else right.copy()
    first, journal = slice(EXAMPLES), case.journal(f"{name}-branching")
    found = Verdicts.of(proved[first], ~survived[first])
    for field, values in journal.read().items():
        getattr(found, field)[:] = [np.inf if each is None else each for each in values]
    branch(
        found,
        model,
        case.tests[first],
        y[first],
        case.ball,
        most,
        patient=case.settings.get("branches") is not None,
        progress=progress,
        changed=lambda: journal.write(vars(found)),
        together=case.ours,
    )
    record = {"branches": most, "spent": found.spent.sum(), "open": found.open.sum()}
    figures: Found = {"branching": record}
    if (found.proved & ~proved[first]).any():
        record["proved"] = as_marks(found.proved)
        figures["certified"] = found.proved.mean()
        figures["certified_examples"] = len(found.proved)
    if (found.broken & survived[first]).any() and "survived" in attacked:
        survived[first] &= ~found.broken
        figures["robust"], figures["interval"] = survived.mean(), clopper_pearson(survived)
        figures["survived"] = as_marks(survived)
        figures["classes"] = classes.figures(case.data, survived, right)
    return figures
