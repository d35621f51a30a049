"""From the information in a code to a limit on any head's accuracy (Zhu et al. 2020, 3.4)."""

import math

from scipy.optimize import brentq
from scipy.stats import bernoulli

from .._core.checks import check_count, check_number, check_switch


def fano_limit(
    nats: float, *, classes: int, label_entropy: float | None = None, sharp: bool = True
) -> float:
    """The accuracy that no head can pass on a code with at most `nats` about the label.

    The limit is a guarantee only if `nats` is an upper bound, such as the entropy of a discrete
    code under some attack. `estimate_mi` and `vulnerability` err low, so with their figures it is
    an estimate that real heads can beat.

    Args:
        nats: The code's information under attack. A negative estimate counts as 0.
        classes: The number of classes.
        label_entropy: In nats. By default ln(classes), which is right for classes of equal size.
        sharp: Whether to solve Fano's inequality exactly. False gives Theorem 3.4's straight
            line, (nats + ln 2) / ln(classes), which says nothing for two classes.

    Examples:
        >>> print(f"{rj.fano_limit(1.08, classes=10, sharp=False):.3f}")
        0.770
    """
    check_count("classes", classes, least=2)
    most = math.log(classes)
    nats = max(check_number("nats", nats, -math.inf), 0)
    if label_entropy is not None:
        label_entropy = min(check_number("label_entropy", label_entropy, 0, most + 1e-6), most)
    unknown = (most if label_entropy is None else label_entropy) - nats
    if not check_switch("sharp", sharp):
        return min(1.0, 1 - (unknown - math.log(2)) / most)

    def slack(error: float) -> float:
        return bernoulli.entropy(error) + error * math.log(classes - 1) - unknown

    chance = 1 - 1 / classes
    if unknown <= 0:
        return 1.0
    return 1 - (chance if slack(chance) <= 1e-14 else float(brentq(slack, 0, chance)))
