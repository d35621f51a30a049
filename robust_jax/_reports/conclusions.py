"""The pieces of the few sentences that open each report. All are computed from the results."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

Found = dict[str, Any]

MASKED = (
    "The gradients look masked. The attacks also ran with repaired derivatives where they could, "
    "but the figures may still be too high, so say that where you quote them."
)


def per_cent(share: float) -> str:
    return f"{100 * share:.1f}%"


def interval(accuracy: Found) -> str:
    return "{:.1f} to {:.1f}".format(*(100 * end for end in accuracy["interval"]))


def survives(accuracy: Found) -> str:
    """Such as "72.5% under attack (95% interval 67.6 to 77.0) and 95.8% without"."""
    known = [f"95% interval {interval(accuracy)}"] if "interval" in accuracy else []
    if accuracy.get("certified"):
        known.append(f"at least {per_cent(accuracy['certified'])} by proof")
    clean, robust = (per_cent(accuracy[name]) for name in ("clean", "robust"))
    aside = f" ({'; '.join(known)})" if known else ""
    return f"{robust} under attack{aside} and {clean} without"


def keeps(information: Found) -> str:
    found = information["retained"]
    return f"{found['nats']:z.2f} ± {found['stderr']:.2f} of {found['cap']:.2f} nats"


def lead(first: Found, second: Found) -> int:
    """1 or -1 if the first accuracy or estimate is clearly higher or lower, and otherwise 0."""
    if "nats" in first:
        gap = first["nats"] - second["nats"]
        clear = abs(gap) > 2 * math.hypot(first["stderr"], second["stderr"])
        return int(math.copysign(clear, gap))
    (low, high), (other_low, other_high) = (f.get("interval", (0, 1)) for f in (first, second))
    return (low > other_high) - (high < other_low)


def against(first: Found, second: Found, whose: str) -> str:
    """Such as "clearly above the 61.2% of a head on the raw inputs"."""
    value = f"{second['nats']:z.2f} nats" if "nats" in second else per_cent(second["robust"])
    words = ("not clearly different from", "clearly above", "clearly below")[lead(first, second)]
    return f"{words} the {value} of {whose}"


def sureness(results: Found, accuracies: Sequence[Found] = ()) -> str:
    if any(found.get("cut_short") for found in accuracies):
        doubt = "the attacks ran out of gradients, so longer ones may well lower the figures"
    else:
        doubt = "a stronger attack could lower the figures"
    return (
        f"This is one seed and {results['examples']['test']:,} examples; intervals and ± cover "
        f"only their sampling, and {doubt}."
    )


def which_to_trust(information: dict[str, Found]) -> str | None:
    """Speaks if the paper's measure does not put first the encoder that clearly retains most."""
    if len(information) < 2 or any("retained" not in found for found in information.values()):
        return None
    if any(found.get("masked") for found in information.values()):
        return None
    best, *others = sorted(information, key=lambda name: -information[name]["retained"]["nats"])
    top = information[best]

    def loss(found: Found) -> float:
        return found["clean"]["nats"] - found["attacked_frozen"]["nats"]

    for name in others:
        other = information[name]
        favoured = lead(top["attacked"], other["attacked"]) < 1 or loss(other) <= loss(top)
        if lead(top["retained"], other["retained"]) == 1 and favoured:
            return (
                f"The paper's mutual information does not put {best} ahead of {name} throughout, "
                f"but trust retained ({top['retained']['nats']:z.2f} against "
                f"{other['retained']['nats']:z.2f} nats): a code can still tell which input it "
                "came from, which is all that the paper's measure asks, after the attacker has "
                "changed what it says about that input."
            )
    return None


def drop_misleads(clean: Found, attacked: Found) -> str | None:
    """For one encoder, at radius 0 and under attack."""
    before, after = clean["retained"]["nats"], attacked["retained"]["nats"]
    whole, left = attacked["clean"]["nats"], attacked["attacked"]["nats"]
    if min(before, whole) < 0.1 or left / whole - after / before < 0.2:
        return None
    return (
        f"The paper's mutual information keeps {min(left / whole, 1):.0%} of its clean value and "
        f"retained only {after / before:.0%}; trust retained, since a code can still tell which "
        "input it came from after the attacker has changed what it says about that input."
    )


def opening(found: str, baseline: str, sure: str, trust: str | None, step: str) -> list[str]:
    """Four sentences. With advice on whom to trust, the first two are joined."""
    if trust:
        return [f"{found}, {baseline}.", sure, trust, step]
    return [f"{found}.", f"That is {baseline}.", sure, step]


def as_text(sentences: Sequence[str], results: Found) -> str:
    """For a terminal, with what the data's reader warned of."""
    parts = [" ".join(sentences), *(f"Note: {text}" for text in results.get("caveats", ()))]
    return "\n".join(textwrap.fill(part, 88, break_on_hyphens=False) for part in parts)
