"""Checks of single values. The command line loads them before any numerical library."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from .messages import InputError


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """Returns a finite number of the closed range as a float."""
    number = value.item() if getattr(value, "shape", None) == () else value
    real = isinstance(number, numbers.Real) and not isinstance(number, bool)
    if not (real and low <= number <= high and math.isfinite(number)):
        allowed = f" of at least {low:g}" if high == math.inf else f" from {low:g} to {high:g}"
        allowed = "" if low == -math.inf else allowed
        raise InputError(f"{name} must be a finite number{allowed}, not {value!r}.")
    return float(number)


def check_positive(name: str, value: Any) -> float:
    if isinstance(value, str) or not 0 < value < math.inf:
        raise InputError(f"{name} must be above 0, not {value!r}.")
    return float(value)


def check_seed(name: str, seed: Any) -> None:
    check_count(name, seed, least=0)
    if seed >= 2**32:
        raise InputError(f"{name} must be below 2**32, not {seed}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
