"""What the user says about their data. This loads no numerical library."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from .._core.checks import check_choice
from .._core.messages import InputError
from .._core.settings import setting

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_HEADERS = {"none": None, "yes": True, "true": True, "no": False, "false": False}


def _names(option: str, names: str | Iterable[Any]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _separator(option: str, given: str) -> str:
    separator = _SEPARATORS.get(given, given)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"{option} takes one character, tab or space, not {separator!r}.")
    return separator


def _header(option: str, given: bool | int | str) -> bool | int | None:
    if (text := str(given).lower()) in _HEADERS:
        return _HEADERS[text]
    if not (text.isdecimal() and int(text)):
        raise InputError(
            f"{option} takes yes, no or the header's line, counted from 1, not {given!r}."
        )
    return int(text)


def _one_of(*choices: str) -> Any:
    return lambda option, value: check_choice(option, value, choices)


def _columns(help: str) -> Any:
    return setting((), help, _names, "[NAME ...]")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How a table's file was saved. None is guessed."""

    separator: str | None = setting(
        None, "What parts a CSV file's cells: a character, tab or space.", _separator, "CHAR"
    )
    decimal: str | None = setting(None, "Its decimal mark.", _one_of(".", ","), ".|,")
    header: str | None = setting(
        None, "Whether it has a header, or on which line, counted from 1.", _header, "yes|no|LINE"
    )
    encoding: str | None = setting(None, "Its encoding, such as utf-16-le or shift-jis.")
    sheet: str | None = setting(None, "Which of a workbook's sheets to read, if it has several.")


@dataclasses.dataclass(frozen=True)
class DataOptions(FileOptions):
    """The flags that name data, and the arguments of `load_dataset`."""

    data: str = setting(
        "digits",
        "digits (built in), mnist, fashion-mnist, cifar10, svhn, usps, tfds:NAME, or the path of a "
        "table (CSV, Excel, Parquet or Feather), an .npy or .npz file, or a folder of images.",
        metavar="NAME|PATH",
    )
    data_dir: Path | None = setting(
        None, "The folder of a named data set's files. Missing ones are downloaded."
    )
    label: str | None = setting(
        None, "The labels: a table's column, an .npz key, a tfds feature or an .npy file."
    )
    ignore: tuple[str, ...] = _columns("A table's columns to leave out.")
    test_data: Path | None = setting(
        None, "A test set of the same kind. Without one, a fifth of your data is held out."
    )
    size: int | None = setting(
        None,
        "Crop your images to a square and resize them to this side. In a command, a Hugging Face "
        "model crops them as its processor does, and enlarges smaller ones itself.",
    )
    _: dataclasses.KW_ONLY
    keep: tuple[str, ...] = _columns("Columns that are features, whatever they look like.")
    immutable: tuple[str, ...] = _columns(
        "Columns that no attacker can change. Categorical ones never can be."
    )
    categorical: tuple[str, ...] = _columns(
        "Columns that are categories, though they look numeric."
    )
    missing: Literal["fill", "drop", "refuse"] | None = setting(
        None,
        "What to do where a value is missing. By default it is filled with its column's median.",
        _one_of("fill", "drop", "refuse"),
    )
    na: tuple[str, ...] | None = setting(
        None,
        "The words for a missing value, in place of NA, NaN, null, ? and the like.",
        _names,
        "[WORD ...]",
    )
    holdout: str | None = setting(
        None,
        "Which fifth is the test set: random, last, or a column whose equal values stay on one "
        "side. By default a table's dates or identifiers decide, or else chance.",
        metavar="random|last|COLUMN",
    )
