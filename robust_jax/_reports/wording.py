"""How every command words an attacker."""

from typing import Any

NORM_LABELS = {"linf": "L-infinity", "l2": "L2", "l1": "L1"}

_SCALES = {
    None: "on pixels in [0, 1]",
    "own": "in the data's own units",
    "sd": "in standard deviations of each column",
}


def threat(settings: dict[str, Any]) -> str:
    """Such as "L2 radius 0.5 in the data's own units". Several radii are not listed."""
    value = "" if isinstance(settings["radius"], list) else f" {settings['radius']:.4g}"
    return f"{NORM_LABELS[settings['norm']]} radius{value} {_SCALES[settings['scale']]}"


def scored_on(results: dict[str, Any]) -> str:
    settings = results["settings"]
    split = "validation" if settings["validate"] else "test"
    return (
        f"{settings['data']}, {results['examples']['test']:,} {split} examples, "
        f"{threat(settings)}, seed {settings['seed']}"
    )
