"""What the user says about a table, and what was decided about its columns."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from .._core.messages import flag, listed
from .._core.settings import checked, declared
from .._store.claims import READING
from .options import DataOptions


@dataclasses.dataclass(frozen=True)
class TableOptions(DataOptions):
    """The user's options once they are checked, and what a command adds to them.

    `shift` is off for a user's own model, which knows of no shift. `empty_rows` keeps rows of empty
    cells, so that outputs stay in line with their inputs. An earlier `reading` gives the data
    that an earlier release made of the file, for the folders that it began.
    """

    shift: bool = True
    empty_rows: bool = False
    reading: int = READING

    @classmethod
    def of(cls, **given: Any) -> "TableOptions":
        given = {name: value for name, value in given.items() if value is not None}
        return cls(**given | checked(declared(cls), given))


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a table was read. Test and new data get the same treatment, by column name.

    Attributes:
        header: Its line.
        decimal: None if no cell showed it.
        features: The file's columns that the model gets.
        left_out: The others, with the reason for each.
        categories: The values of each feature that is one-hot.
        immutable: The numeric features that an attacker cannot change.
        fills: What stands in for a missing value of each numeric feature.
        gaps: The features that get a second input, which is 1 where they are missing.
        shifts: What is subtracted from each feature whose differences float32 could not hold.
        na: The words for a missing value, or None for the usual ones.
        named: Whether the columns have names, and not just places.
    """

    separator: str | None
    decimal: str | None
    header: int | None
    label: str | None
    features: tuple[str, ...]
    left_out: dict[str, str]
    categories: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    immutable: tuple[str, ...] = ()
    fills: dict[str, float] = dataclasses.field(default_factory=dict)
    gaps: tuple[str, ...] = ()
    shifts: dict[str, float] = dataclasses.field(default_factory=dict)
    na: tuple[str, ...] | None = None
    named: bool = True

    @classmethod
    def of_columns(cls, names: Iterable[str], named: bool = True) -> "Schema":
        return cls(None, None, None, None, tuple(names), {}, named=named)

    @classmethod
    def of_model(cls, model: dict[str, Any]) -> "Schema | None":
        """From run.json. The earliest folders have only the columns' names."""
        if not (stored := model.get("schema")):
            return cls.of_columns(model["columns"]) if model.get("columns") else None
        own: Any = {n: tuple(v) if isinstance(v, list) else v for n, v in stored.items()}
        own["categories"] = {n: tuple(v) for n, v in stored.get("categories", {}).items()}
        return cls(**own)

    def _inputs(self) -> list[tuple[str, bool]]:
        """Each one's name, and whether it is out of an attacker's reach."""
        found = []
        for name in self.features:
            levels = [(f"{name}={level}", True) for level in self.categories.get(name, ())]
            found += levels or [(name, name in self.immutable)]
            found += [(f"{name} missing", True)] * (name in self.gaps)
        return found

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the model's inputs."""
        return tuple(name for name, _ in self._inputs())

    @property
    def fixed(self) -> tuple[bool, ...] | None:
        """For each of them, or None if an attacker may change them all."""
        fixed = tuple(fixed for _, fixed in self._inputs())
        return fixed if any(fixed) else None

    def __str__(self) -> str:
        numbers = [name for name in self.features if name not in self.categories]
        facts = {
            f"cells parted by {self.separator!r}": self.separator,
            f"decimal mark {self.decimal!r}": self.decimal,
            f"header on line {self.header}" if self.header else "no header": self.separator,
            f"labels from {self.label!r}": self.label is not None,
            f"features {listed(numbers)}": numbers,
            f"immutable {listed(self.immutable)}": self.immutable,
        }
        parts = [text for text, holds in facts.items() if holds]
        for name, levels in self.categories.items():
            shown = listed(map(repr, levels))
            parts.append(f"{name!r} is categorical ({shown}), one-hot and immutable")
        for name, by in self.shifts.items():
            parts.append(f"subtracting {by:.15g} from {name!r} for float32's sake")
        parts += [f"leaving out {name!r}, which {why}" for name, why in self.left_out.items()]
        hint = f" {flag('keep')} keeps a column." if {*self.left_out.values()} - {IGNORED} else ""
        return f"{'; '.join(parts)}.{hint}"


IGNORED = "is to be ignored"
