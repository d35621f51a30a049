"""The flags that commands and scripts share. Nothing heavy loads before they are parsed."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from .._messages import InputError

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
    CSV, Parquet, .npy or .npz file or of a folder of images."""
    data_dir: Path | None = None
    """The folder of a named data set's files. Missing ones are downloaded."""
    label: Annotated[str | None, named("NAME")] = None
    """The labels: a CSV column, an .npz key, a tfds feature or an .npy file."""
    ignore: Annotated[tuple[str, ...], named("[NAME ...]")] = ()
    """CSV columns to leave out."""
    test_data: Path | None = None
    """A test set of the same kind as --data. Without one, a fifth of your data is held out."""
    size: int | None = None
    """Crop your images to a square and resize them to this side. A Hugging Face model enlarges
    smaller ones itself, so that the attacker moves your own pixels."""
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

    def load(self, validate: bool = False) -> "Dataset":
        """With `validate`, the last sixth of the training set stands in for the test set."""
        return _loaded(self, validate)


def _loaded(flags: DataFlags, validate: bool, like: Any = None, shift: bool = True) -> "Dataset":
    from .._data.datasets import load_like

    given = {field.name: getattr(flags, field.name) for field in dataclasses.fields(DataFlags)}
    data = load_like(like, given.pop("data"), shift=shift, **given)
    return data.for_validation() if validate else data


def load_for_models(
    flags: DataFlags, validate: bool, names: list[str], runs: list[Any]
) -> "Dataset":
    """The data as these models take it. `runs` has each one's run.json, or None."""
    from .._commands.subject import is_published
    from .._data.datasets import needs_resizing
    from .._data.schema import Schema

    # Such a model enlarges images itself, so that the attacker moves the user's own pixels.
    if (
        any(map(is_published, names))
        and flags.size
        and not needs_resizing(flags.data, flags.test_data, flags.size)
    ):
        flags = dataclasses.replace(flags, size=None)
    like = next((Schema.of_model(run["model"]) for run in runs if run), None)
    if like and like.shifts and not all(runs):
        raise InputError("One of these models takes shifted columns. Audit it on its own.")
    return _loaded(flags, validate, like, shift=not names)


def own_flags(flags: DataFlags) -> dict[str, Any]:
    """Those that do not name the data."""
    shared = {field.name for field in dataclasses.fields(DataFlags)}
    return {name: value for name, value in vars(flags).items() if name not in shared}
