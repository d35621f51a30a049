"""robust-jax encode, export and refresh."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from .._core.settings import declared
from .._data.options import FileOptions
from .flags import as_flags, named

_File: Any = as_flags(FileOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Model:
    run_folder: Annotated[tyro.conf.Positional[Path], named("RUN")]
    """The --out of robust-jax train, or a folder that rj.save wrote."""
    head: Annotated[str | None, named("NAME")] = None
    """The head that gives the labels, as for rj.load. By default the one that the run chose."""
    encoder: Literal["robust", "infomax", "original", "raw"] = "robust"
    """Which of the folder's encoders."""
    draws: int | None = None
    """For a smoothed model, the votes for each input, by default 100."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encode(_File, _Model):
    """Write a trained model's codes, labels and probabilities for new data, in the data's order."""

    data: Annotated[str, named("NAME|PATH")]
    """A table, an .npy or .npz file, a folder of images, or a named set."""
    out: Path | None = None
    """A new .csv or .npz file, or .npy for the codes alone. By default DATA-codes.csv."""
    data_dir: Path | None = None
    """The folder of a named data set's files."""
    id: Annotated[tuple[str, ...] | None, named("[COLUMN ...]")] = None
    """A table's columns to copy into the output. By default those that name its rows."""
    breaking_radius: bool = False
    """Add the size of the smallest attack found that changes each label."""
    proof: bool = False
    """Add whether each label is proved to hold within the run's radius. For a smoothed model, add
    the L2 radius within which it holds with 99.9% confidence."""
    branches: int | None = None
    """The most sub-problems for each row's --proof. By default as in the run's own proofs."""
    seed: int | None = None
    """Seeds a smoothed model's noise. By default it is new each time, as the proof requires."""

    def run(self) -> None:
        from .._commands.encode import encode
        from .._data.schema import TableOptions

        flags = vars(self).copy()
        of_file = {name: flags.pop(name) for name in declared(FileOptions)}
        encode(options=TableOptions.of(**of_file, empty_rows=True), **flags)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(_Model):
    """Write a trained model as a jax.export file, which takes any batch size and needs only JAX."""

    out: Path | None = None
    """A new file, by default RUN/model.jaxexport."""

    def run(self) -> None:
        from .._commands.use import export_run

        export_run(**vars(self))


@dataclasses.dataclass(frozen=True)
class Refresh:
    """Store a run's own model anew from its source, once JAX can no longer read the old program."""

    run_folder: Annotated[tyro.conf.Positional[Path], named("RUN")]
    """The --out of robust-jax train --from, or a folder that rj.save wrote."""
    model: Annotated[tyro.conf.Positional[str], named("MODEL")]
    """The model that the run started from, as file.py:function or package.module:function."""

    def run(self) -> None:
        from .._commands.use import refresh

        refresh(self.run_folder, self.model)
