"""The flags that commands and scripts share. Nothing heavy loads before they are parsed."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

if TYPE_CHECKING:
    from .._data.dataset import Dataset


def named(metavar: str) -> Any:
    return tyro.conf.arg(metavar=metavar)


@dataclasses.dataclass(frozen=True)
class DataFlags:
    """The flags that name data, as a base for the dataclass that `run_script` takes.

    They are the arguments of `load_dataset`, with `data` for its `name`.
    """

    data: Annotated[str, named("NAME|PATH")] = "digits"
    """digits (built in), mnist, fashion-mnist, cifar10, svhn, usps, tfds:NAME, or the path of a
    table (CSV, Excel, Parquet or Feather), an .npy or .npz file, or a folder of images."""
    data_dir: Path | None = None
    """The folder of a named data set's files. Missing ones are downloaded."""
    label: Annotated[str | None, named("NAME")] = None
    """The labels: a CSV column, an .npz key, a tfds feature or an .npy file."""
    ignore: Annotated[tuple[str, ...], named("[NAME ...]")] = ()
    """CSV columns to leave out."""
    test_data: Path | None = None
    """A test set of the same kind as --data. Without one, a fifth of your data is held out."""
    size: int | None = None
    """Crop your images to a square and resize them to this side. A Hugging Face model crops
    them as its processor does, and enlarges smaller ones itself, so that the attacker moves your
    own pixels."""
    keep: Annotated[tuple[str, ...], named("[NAME ...]")] = dataclasses.field(
        default=(), kw_only=True
    )
    """CSV columns that are features, whatever they look like."""
    separator: Annotated[str | None, named("CHAR")] = dataclasses.field(default=None, kw_only=True)
    """What parts a CSV file's cells, or tab or space. This and the next three are guessed."""
    decimal: Annotated[str | None, named(".|,")] = dataclasses.field(default=None, kw_only=True)
    """Its decimal mark."""
    header: Annotated[str | None, named("yes|no|LINE")] = dataclasses.field(
        default=None, kw_only=True
    )
    """Whether it has a header, or on which line."""
    encoding: Annotated[str | None, named("NAME")] = dataclasses.field(default=None, kw_only=True)
    """Its encoding, such as utf-16-le or shift-jis."""
    immutable: Annotated[tuple[str, ...], named("[NAME ...]")] = dataclasses.field(
        default=(), kw_only=True
    )
    """Columns that no attacker can change. Categorical ones never can be."""
    categorical: Annotated[tuple[str, ...], named("[NAME ...]")] = dataclasses.field(
        default=(), kw_only=True
    )
    """Columns that are categories, although they look like numbers."""
    missing: Literal["fill", "drop", "refuse"] | None = dataclasses.field(
        default=None, kw_only=True
    )
    """What to do where a value is missing. By default it is filled with its column's median."""
    na: Annotated[tuple[str, ...] | None, named("[WORD ...]")] = dataclasses.field(
        default=None, kw_only=True
    )
    """The words for a missing value, in place of NA, NaN, null, ? and the like."""
    sheet: Annotated[str | None, named("NAME")] = dataclasses.field(default=None, kw_only=True)
    """Which of a workbook's sheets to read, if it has several."""
    holdout: Annotated[str | None, named("random|last|COLUMN")] = dataclasses.field(
        default=None, kw_only=True
    )
    """Which fifth is the test set. A column's equal values stay on one side. By default a table's
    dates or identifiers decide, or else chance."""

    def load(self, validate: bool = False) -> "Dataset":
        """With `validate`, the last sixth of the training set stands in for the test set."""
        from .._commands.examples import load

        out = getattr(self, "out", None)
        return load(data_flags(self), validate, out and Path(out).expanduser(), [])[0]


def data_flags(flags: DataFlags) -> dict[str, Any]:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(DataFlags)}


def own_flags(flags: DataFlags) -> dict[str, Any]:
    """Those that do not name the data."""
    shared = {field.name for field in dataclasses.fields(DataFlags)}
    return {name: value for name, value in vars(flags).items() if name not in shared}
