"""Declaring a setting once, as a dataclass field.

Its flag, its help, its check, its default and its place in run.json all follow from that field.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .messages import flag

Check = Callable[[str, Any], Any]  # Takes a name and a value, and gives the value to use.
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Setting:
    """Unless it is `stored`, only Python can give it: it has no flag, and run.json lacks it."""

    default: Any
    help: str
    check: Check | None
    stored: bool
    metavar: str | None = None


def setting(default: Any, help: str, check: Check | None = None, metavar: str | None = None) -> Any:
    """A field that a flag can give. A default of None leaves it to the preset, or to the data."""
    found = Setting(default, help, check, True, metavar)
    return dataclasses.field(default=default, metadata={"setting": found})


def argument(default: Any, help: str, check: Check | None = None) -> Any:
    """A field for what no flag can give, such as a network."""
    found = Setting(default, help, check, stored=False)
    return dataclasses.field(default=default, metadata={"setting": found})


def declared(*owners: Any) -> dict[str, Setting]:
    """The settings of these dataclasses, by name."""
    fields = (field for owner in owners for field in dataclasses.fields(owner))
    return {field.name: field.metadata["setting"] for field in fields if field.metadata}


def checked(settings: Mapping[str, Setting], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that belong to these settings and are not None, each after its check."""
    found = {}
    for name, value in values.items():
        if name in settings and value is not None:
            check = settings[name].check
            found[name] = check(flag(name, argument=name), value) if check else value
    return found


def taking(settings: Mapping[str, Setting]) -> Callable[[Function], Function]:
    """Spells out a function's `**options` as these settings, in its signature and its help."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        keyword = inspect.Parameter.KEYWORD_ONLY
        more = [inspect.Parameter(name, keyword, default=None) for name in settings]
        signature = signature.replace(parameters=own + more)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            signature.bind(*args, **kwargs)  # Refuses an unknown keyword, as Python would.
            return function(*args, **kwargs)

        call.__signature__ = signature  # type: ignore[attr-defined]
        lines = "".join(f"        {name}: {each.help}\n" for name, each in settings.items())
        call.__doc__ = f"{function.__doc__}\n    Keyword Args:\n{lines}"
        return call

    return decorate
