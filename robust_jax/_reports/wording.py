"""How every command words an attacker."""

from typing import Any

NORM_LABELS = {"linf": "L-infinity", "l2": "L2", "l1": "L1"}

_SCALES = {
    None: "on pixels in [0, 1]",
    "own": "in the data's own units",
    "sd": "in standard deviations of each column",
}


def _in_255ths(settings: dict[str, Any]) -> bool:
    """Whether the user thinks in them, as 8/255 shows and 0.1 does not."""
    main = settings.get("main_radius", settings["radius"])
    if settings["scale"] is not None or settings["norm"] != "linf" or isinstance(main, list):
        return False
    return abs(main * 2550 - round(main * 2550)) < 1e-6 < abs(main * 1e3 - round(main * 1e3))


def number(settings: dict[str, Any], value: float, digits: int = 4) -> str:
    """A radius, such as "0.4/255" or "0.14"."""
    unit, suffix = (255, "/255") if value and _in_255ths(settings) else (1, "")
    return f"{float(f'{unit * value:.{digits}g}'):g}{suffix}"


def radius(settings: dict[str, Any], value: float, digits: int = 4) -> str:
    """As a sentence has it: "0.4/255", "0.3 sd" or "radius 0.14"."""
    text = number(settings, value, digits)
    if settings["scale"] == "sd":
        return f"{text} sd"
    return text if "/" in text else f"radius {text}"


def axis(settings: dict[str, Any]) -> tuple[int, str]:
    """What to multiply radii by, and the label of their axis."""
    if _in_255ths(settings):
        return 255, f"{NORM_LABELS[settings['norm']]} radius, in 255ths"
    return 1, threat(settings | {"radius": []})


def threat(settings: dict[str, Any]) -> str:
    """Such as "L2 radius 0.5 in the data's own units". Several radii are not listed."""
    several = isinstance(settings["radius"], list)
    value = "" if several else f" {number(settings, settings['radius'])}"
    return f"{NORM_LABELS[settings['norm']]} radius{value} {_SCALES[settings['scale']]}"


def scored_on(results: dict[str, Any]) -> str:
    settings = results["settings"]
    if "main_radius" in settings:
        settings = settings | {"radius": settings["main_radius"]}
    split = "validation" if settings["validate"] else "test"
    return (
        f"{settings['data']}, {results['examples']['test']:,} {split} examples, "
        f"{threat(settings)}, seed {settings['seed']}"
    )
