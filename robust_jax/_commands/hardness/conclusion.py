"""What a hardness sweep's results come to."""

import math
from typing import Any

from ..._reports.conclusions import per_cent

_ROOM = 0.99


def margin(results: dict[str, Any]) -> float:
    """In points: Hoeffding's bound, at 95% confidence."""
    return 100 * math.sqrt(math.log(20) / (2 * results["examples"]["used"]))


def conclusion(results: dict[str, Any], commonest: float) -> list[str]:
    """`commonest` is the share of the largest class among the examples that were used."""
    pairs = sorted(zip(results["radius"], results["ceiling"], strict=True))
    (radius, ceiling), free = pairs[-1], [r for r, value in pairs if value >= _ROOM]
    if len(free) == len(pairs):
        step = "The data leaves room at every radius here, so go on to robust-jax train."
    elif free:
        step = f"Train at a radius well under {free[-1]:.4g}, the last that leaves {_ROOM:.0%}."
    else:
        step = "Classes collide at every radius here, so try a smaller --radius, and 0."
    return [
        f"At radius {radius:.4g}, no classifier keeps more than {per_cent(ceiling)} of these "
        "examples right under attack.",
        f"Always answering the commonest class keeps {per_cent(commonest)}.",
        f"The ceiling is proved for these {results['examples']['used']:,} examples, and for more "
        f"from the same source holds to within {margin(results):.1f} points (95% confidence).",
        step,
    ]
