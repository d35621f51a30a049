"""The flags that commands and scripts share. Nothing heavy loads before they are parsed."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from .._core.checks import check_count, check_seed
from .._core.settings import Setting
from .._data.options import DataOptions

if TYPE_CHECKING:
    from .._data.dataset import Dataset


def named(metavar: str) -> Any:
    return tyro.conf.arg(metavar=metavar)


def _switch(words: list[str]) -> bool:
    if (said := " ".join(words).lower()) not in ("", "yes", "no", "true", "false"):
        raise ValueError(f"It takes yes, no or nothing, not {said!r}.")
    return said not in ("no", "false")


_SWITCH = tyro.constructors.PrimitiveConstructorSpec(
    nargs="*",
    metavar="[yes|no]",
    instance_from_str=_switch,
    is_instance=lambda value: isinstance(value, bool | None),
    str_from_instance=lambda value: ["by-recipe"],
)
_TYPES = {"bool": bool, "int": int, "float": float, "str": str}


def _field(name: str, kind: Any, about: Setting, default: Any, kw_only: Any = True) -> Any:
    metavar = about.metavar or ("NAME" if kind == str | None else None)
    notes = [tyro.conf.arg(help=about.help, metavar=metavar)]
    notes += [_SWITCH] if kind == bool | None else []
    return name, Annotated[kind, *notes], dataclasses.field(default=default, kw_only=kw_only)


def as_flags(owner: type) -> Any:
    """A dataclass with a flag for each setting of this one."""
    fields = [
        _field(each.name, each.type, each.metadata["setting"], each.default, each.kw_only)
        for each in sorted(dataclasses.fields(owner), key=lambda each: each.kw_only is True)
    ]
    return dataclasses.make_dataclass(owner.__name__, fields, frozen=True)


def as_overrides(*owners: type, more: Iterable[tuple[str, str, str]]) -> Any:
    """Likewise, but each is None unless it is given. `more` have a name, a type and a help."""
    fields = {}
    for each in (each for owner in owners for each in dataclasses.fields(owner)):
        fields[each.name] = _field(each.name, each.type | None, each.metadata["setting"], None)  # type: ignore[operator]
    for name, kind, text in more:
        about = Setting(None, text, None, stored=True)
        fields[name] = _field(name, _TYPES[kind.removesuffix(" | None")] | None, about, None)
    return dataclasses.make_dataclass("Overrides", fields.values(), frozen=True)


_Data: Any = as_flags(DataOptions)


@dataclasses.dataclass(frozen=True)
class DataFlags(_Data):
    """The flags that name data, as a base for the dataclass that `run_script` takes.

    They are the arguments of `load_dataset`, with `data` for its `name`.
    """

    def load(self, validate: bool = False) -> "Dataset":
        """With `validate`, a sixth of the training set stands in for the test set."""
        from .._commands.common.examples import load

        out = getattr(self, "out", None)
        return load(data_flags(self), validate, out and Path(out).expanduser(), [])[0]


@dataclasses.dataclass(frozen=True)
class ScoringFlags(DataFlags):
    """Those that train and audit share."""

    validate: bool = False
    """Score on a sixth of the training set, not the test set. Use it to choose settings."""
    bounds: Annotated[tuple[str, ...] | None, named("LOW HIGH|none")] = None
    """The range that attacked inputs stay in. By default 0 1 for pixels, and none otherwise."""
    seed: int = 0
    """Seeds weights, batches and attacks."""
    branches: int | None = None
    """The most sub-problems for one example's proof, on the first 1,000 examples. By default
    1,024, for a small network that looks provable. 0 leaves only the plain bounds."""
    draws: int | None = None
    """With --noise, the noisy copies of each example that its proof counts, by default 1,000."""

    def check_counts(self) -> None:
        check_seed("--seed", self.seed)
        for name, least in (("branches", 0), ("draws", 1)):
            if (value := getattr(self, name)) is not None:
                check_count(f"--{name}", value, least)


def data_flags(flags: DataFlags) -> dict[str, Any]:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(DataFlags)}


def own_flags(flags: DataFlags) -> dict[str, Any]:
    """Those that do not name the data."""
    shared = {field.name for field in dataclasses.fields(DataFlags)}
    return {name: value for name, value in vars(flags).items() if name not in shared}
