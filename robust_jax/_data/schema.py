"""What the user says about a table, and what was decided about its columns."""

import dataclasses

from .._messages import InputError, flag

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """As the arguments of `load_dataset`. None is guessed from the file."""

    label: str | None = None
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    header: bool | int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        separator = _SEPARATORS.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(
                f"{flag('separator')} takes one character, tab or space, not {separator!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{flag('decimal')} takes '.' or ',', not {self.decimal!r}.")
        text = str(self.header).lower()
        words = {"none": None, "yes": True, "true": True, "no": False, "false": False}
        if text not in words and not (text.isdecimal() and int(text)):
            raise InputError(
                f"{flag('header')} takes yes, no or the header's line, counted from 1, "
                f"not {self.header!r}."
            )
        object.__setattr__(self, "separator", separator)
        object.__setattr__(self, "header", words[text] if text in words else int(text))


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a table was read. A test file's columns are chosen by its training file's.

    `header` is its line, `decimal` is None if no cell showed it, and `left_out` gives reasons.
    """

    separator: str
    decimal: str | None
    header: int | None
    label: str | None
    features: tuple[str, ...]
    left_out: dict[str, str]

    def __str__(self) -> str:
        shown = ", ".join(self.features[:8]) + ", ..." * (len(self.features) > 8)
        parts = [
            f"cells parted by {self.separator!r}",
            *[f"decimal mark {self.decimal!r}"] * bool(self.decimal),
            f"header on line {self.header}" if self.header else "no header",
            *[f"labels from {self.label!r}"] * (self.label is not None),
            f"features {shown}",
            *(f"leaving out {name!r}, which {why}" for name, why in self.left_out.items()),
        ]
        guessed = {*self.left_out.values()} - {IGNORED}
        return "; ".join(parts) + "." + f" {flag('keep')} keeps a column." * bool(guessed)


IGNORED = "is to be ignored"
