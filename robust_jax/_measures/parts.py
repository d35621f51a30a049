"""The parts of a command's scoring that --parts chooses among."""

from collections.abc import Sequence

from .._core.checks import check_choice
from .._core.messages import InputError

OFFERED = {
    "audit": "curve search accuracy probe certificates ceiling retained baseline critics features "
    "examples",
    "train": "accuracy certificates curve retained baseline critics examples",
    "hardening": "accuracy search drift retained baseline examples",
}
# Of the parts that may not apply to a model.
NEEDS = {
    "curve": "logits that are not random",
    "search": "codes that are not random",
    "critics": "codes that are not random",
    "features": "codes that are not random, and --features above 0, which --quick does not give",
}
SMOOTHED = frozenset({"smoothing"})  # All that is measured under --noise.
_LABELLED = "curve", "accuracy", "probe", "certificates", "ceiling"


def named(given: Sequence[str] | None) -> list[str] | None:
    """As a setting, whether spaces or commas part them."""
    return None if given is None else sorted({*" ".join(given).replace(",", " ").split()})


def chosen(command: str, names: Sequence[str] | None, labelled: bool) -> frozenset[str]:
    """Those parts, and the ones whose tables they add to. None is all."""
    offered = OFFERED[command].split()
    if names is None:
        return frozenset(offered)
    for name in names or [""]:
        check_choice("--parts", name, offered)
        if name in _LABELLED and not labelled:
            raise InputError(
                f"--parts {name} needs labels. Name them with --label, or leave it out."
            )
    found = {*names}
    if command == "train" and "curve" in found:
        found.add("certificates")
    if "baseline" in found:
        found.add("accuracy" if labelled else "retained")
    if found & {"probe", "certificates"}:
        found.add("accuracy")
    return frozenset(found)
