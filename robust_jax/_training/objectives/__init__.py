"""What an encoder is trained to maximise. This file loads no numerical library."""

import ast
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..._core.checks import check_choice
from ..._core.settings import Setting, declared

if TYPE_CHECKING:
    from .base import BuiltIn

# Each is FILE:CLASS in this folder.
OBJECTIVES = {
    "neighbour": "neighbour:Neighbour",
    "worst_case": "worst_case:WorstCase",
    "local": "local:Local",
    "infomax": "infomax:InfoMax",
    "certified": "certified:Certified",
    "supervised": "supervised:Supervised",
    "distil": "distil:Distil",
}
# The first that suits the data is the default: under each preset, and for a model with weights.
DEFAULTS = {"cpu": ("neighbour",), "paper": ("local", "worst_case"), "hardening": ("distil",)}
BASELINE = "infomax"


def named(name: str) -> "type[BuiltIn]":
    check_choice("objective", name, OBJECTIVES)
    return pkgutil.resolve_name(f"{__name__}.{OBJECTIVES[name]}")


def default(purpose: str, shape: tuple[int, ...]) -> str:
    return next(name for name in DEFAULTS[purpose] if named(name).suits(shape))


def options() -> dict[str, Setting]:
    """Those of all the objectives."""
    return declared(*map(named, OBJECTIVES))


def users(option: str) -> list[str]:
    return [name for name in OBJECTIVES if named(name).takes(option)]


def flags() -> Iterator[tuple[str, str, str]]:
    """The name, type and help of each `setting` in the objectives' files.

    They are read from the source, since importing it would make --help wait for JAX.
    """
    for place in OBJECTIVES.values():
        source = Path(__file__).with_name(f"{place.partition(':')[0]}.py").read_bytes()
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.AnnAssign(ast.Name(name), kind, ast.Call(ast.Name("setting"), given)):
                    yield name, ast.unparse(kind), ast.literal_eval(given[1])
