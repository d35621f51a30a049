"""Telling what a path holds, and reading it if that is a table."""

import difflib
from collections.abc import Callable
from pathlib import Path

from .._core.messages import InputError
from . import arrays
from .examples import Examples, extent, laid_out
from .images import folders
from .limits import check_size
from .named.sources import SOURCES
from .tables import arrow, table
from .tables.grid import Grid

# Each kind, with the test that tells it and, if it is a table, its reader. The first match counts.
FORMATS: dict[str, tuple[Callable[[Path], bool], Callable[..., Grid] | None]] = {
    "arrow": (lambda path: arrow.is_one(path) and not folders.has_any(path), arrow.read),
    "folder": (Path.is_dir, None),
    "fields": (arrays.has_fields, arrays.read_fields),
    "arrays": (arrays.is_one, None),
    "text": (Path.is_file, table.read),
}
TABLES = {kind: reader for kind, (_, reader) in FORMATS.items() if reader}

_FOREIGN = (".pkl", ".pickle", ".pt", ".pth", ".xls", ".ods", ".h5", ".hdf5")
_ARCHIVES = (".tar", ".tgz", ".7z", ".tar.gz")


def kind_of(path: Path) -> str:
    name = "" if path.is_dir() else path.name.lower()
    if not (path.is_dir() or path.is_file()):
        close = difflib.get_close_matches(str(path).lower(), SOURCES, 1)
        raise InputError(
            f"There is no file or folder {path}. Give a path, tfds:NAME, or one of "
            f"{', '.join(SOURCES)}.{f' Did you mean {close[0]}?' if close else ''}"
        )
    if name.endswith(_FOREIGN):
        suffix = path.suffix.lower()
        raise InputError(f"{path} is a {suffix} file, which is not read. Save it as CSV or .npz.")
    if name.endswith(_ARCHIVES + folders.SUFFIXES):
        raise InputError(f"{path} is an archive or one image. Pass a folder, or a table or array.")
    return next(kind for kind, (matches, _) in FORMATS.items() if matches(path))


def as_grid(part: Examples) -> Grid:
    x = laid_out(part, least=1)
    if x.ndim != 2:
        raise InputError(f"{part.place} has shape {x.shape}, where a table (n, columns) is needed.")
    check_size(part.place, x.shape)
    extent(x, part.place)  # It names any value that is not finite.
    return Grid(part.place, {str(i + 1): column for i, column in enumerate(x.T)}, named=False)
