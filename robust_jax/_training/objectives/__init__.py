"""What an encoder is trained to maximise."""

import pkgutil

from ..._checks import check_choice
from .base import Objective

# Each is FILE:CLASS in this folder. Its dataclass fields are its options.
OBJECTIVES = {
    "neighbour": "neighbour:Neighbour",
    "worst_case": "worst_case:WorstCase",
    "local": "local:Local",
    "infomax": "infomax:InfoMax",
    "certified": "certified:Certified",
    "supervised": "supervised:Supervised",
    "distil": "distil:Distil",
}


def named(name: str) -> type[Objective]:
    check_choice("objective", name, OBJECTIVES)
    return pkgutil.resolve_name(f"{__name__}.{OBJECTIVES[name]}")


def takes(name: str, option: str) -> bool:
    kind = named(name)
    return (
        kind.needs_labels if option == "labels" else option in getattr(kind, "__match_args__", ())
    )
