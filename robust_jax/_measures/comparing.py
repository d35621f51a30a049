"""Whether one figure is clearly above another."""

import math
from typing import Any

import numpy as np
from scipy.special import bdtr

Found = dict[str, Any]

RISK = 0.05
LEAD_WORDS = {0: "not clearly different from", 1: "clearly above", -1: "clearly below"}


def as_marks(survived: np.ndarray) -> str:
    """A 1 or a 0 for each example, which takes one line of results.json."""
    return "".join("01"[int(each)] for each in survived)


def from_marks(marks: str) -> np.ndarray:
    return np.frombuffer(marks.encode(), np.uint8) == ord("1")


def paired(first: Found, second: Found, pairs: int = 1) -> tuple[int, int, float] | None:
    """How many examples survive under each alone, and the p-value of McNemar's exact test.

    That is multiplied by the number of `pairs` that might have been compared (Bonferroni).
    """
    ours, theirs = (from_marks(each.get("survived", "")) for each in (first, second))
    if not (count := min(len(ours), len(theirs))):
        return None
    ours, theirs = ours[:count], theirs[:count]  # A control may have only the first.
    won, lost = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    return won, lost, min(2 * pairs * float(bdtr(min(won, lost), won + lost, 0.5)), 1.0)


def on_the_same(ours: Any, control: Found) -> str:
    """If the control had only the first examples, our figure on those."""
    marks, count = ours.get("survived", ""), len(control.get("survived", ""))
    if not 0 < count < len(marks):
        return ""
    return f" (on the first {count:,} examples, against {from_marks(marks)[:count].mean():.1%})"


def height(figure: Any) -> float:
    return figure["nats"] if "nats" in figure else figure["robust"]


def lead(first: Any, second: Any, pairs: int = 1) -> int:
    """1 or -1 if the first accuracy or estimate is clearly higher or lower, and otherwise 0."""
    if "nats" in first:
        gap = first["nats"] - second["nats"]
        clear = abs(gap) > 2 * math.hypot(first["stderr"], second["stderr"])
        return int(math.copysign(clear, gap))
    if test := paired(first, second, pairs):
        won, lost, p = test
        return 0 if p >= RISK else 1 if won > lost else -1
    (low, high), (other_low, other_high) = (f.get("interval", (0, 1)) for f in (first, second))
    return (low > other_high) - (high < other_low)
