"""From a name or a path to a data set."""

import dataclasses
import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._checks import check_count
from .._messages import InputError, flag
from . import arrays, features, folders, official, parquet, pictures, table, tfds
from .dataset import Dataset
from .examples import Examples, assemble, extent, laid_out
from .grid import Grid
from .limits import check_size
from .schema import Schema, TableOptions
from .sources import SOURCES

_FOREIGN = (".pkl", ".pickle", ".pt", ".pth", ".xls", ".xlsx", ".ods", ".h5", ".hdf5")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z")

READERS = {"table": table.read, "parquet": parquet.read}

Place = str | os.PathLike[str]


def load_dataset(
    name: Place,
    data_dir: Place | None = None,
    *,
    label: Place | None = None,
    ignore: str | Iterable[str] = (),
    test_data: Place | None = None,
    size: int | None = None,
    keep: str | Iterable[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | int | str | None = None,
    encoding: str | None = None,
    immutable: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: str | None = None,
    na: str | Iterable[str] | None = None,
) -> Dataset:
    """Loads any data that the commands take, and says on stderr what it made of it.

    Args:
        name: "digits", "mnist", "fashion-mnist", "cifar10", "svhn", "usps", "tfds:NAME", or the
            path of a CSV, Parquet, .npy or .npz file or of a folder of images.
        data_dir: The folder of a named data set's files. Missing ones are downloaded.
        label: The labels: a CSV column, an .npz key, a tfds feature or an .npy file.
        ignore: CSV columns to leave out.
        test_data: A test set of the same kind. Without one, a fifth of your data is held out.
        size: Crops images to a square and resizes them to this side.
        keep: CSV columns that are features, whatever they look like.
        separator: What parts a CSV file's cells. This and the next three are guessed by default.
        decimal: Its decimal mark, "." or ",".
        header: Whether it has a header, or the header's line, counted from 1.
        encoding: Its encoding, by Python's name.
        immutable: A table's columns that no attacker can change.
        categorical: Those that are categories, although they look like numbers.
        missing: "fill" (the default) gives a missing number its column's median, "drop" drops its
            row, and "refuse" makes it an error.
        na: The words for a missing value, in place of NA, NaN, null, ? and the like.

    Examples:
        >>> data = rj.load_dataset("digits")
        >>> print(data.x_train.shape, data.x_test.shape, data.classes)
        (1437, 8, 8, 1) (360, 8, 8, 1) 10
    """
    options = {"label": label, "ignore": ignore, "keep": keep, "separator": separator}
    options |= {"decimal": decimal, "header": header, "encoding": encoding, "na": na}  # type: ignore[dict-item]
    options |= {"immutable": immutable, "categorical": categorical, "missing": missing}
    return load_like(None, name, data_dir, test_data=test_data, size=size, **options)


def load_like(
    like: Schema | None,
    name: Place,
    data_dir: Place | None,
    *,
    test_data: Place | None,
    size: int | None,
    **given: Any,
) -> Dataset:
    """`load_dataset`, where a table gets the columns of a trained model's schema."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"name must be a name or a path, not {type(name).__name__}.")
    if size is not None:
        check_count(flag("size"), size)
    for option in ("ignore", "keep", "immutable", "categorical", "na"):
        if (names := given.get(option)) is not None:
            given[option] = (names,) if isinstance(names, str) else tuple(map(str, names))
    label = given["label"] = None if given["label"] is None else str(given["label"])
    options = TableOptions(**given)
    named = isinstance(name, str) and (name in SOURCES or name.startswith("tfds:"))
    name = f"./{name}" if not named and str(name) in SOURCES else str(name)
    folder, test = (None if each is None else Path(each) for each in (data_dir, test_data))
    source = {"data": name if named else _absolute(name), **vars(options), "size": size}
    source |= {"data_dir": folder and _absolute(folder), "test_data": test and _absolute(test)}
    del source["shift"], source["empty_rows"]
    if label and label.endswith(".npy"):
        source["label"] = _absolute(label)
    return dataclasses.replace(_load(name, folder, test, size, options, like), source=source)


def needs_resizing(name: str, test_data: Path | None, size: int) -> bool:
    """Whether these are image files that are larger than `size`, or not of one size."""
    if name in SOURCES or name.startswith("tfds:"):
        return name not in SOURCES
    paths = [path.expanduser() for path in (Path(name), test_data) if path]
    sizes = pictures.sizes(paths) if all(path.is_dir() for path in paths) else {(0, 0)}
    return len(sizes) > 1 or max(*sizes.pop()) > size


def _absolute(path: Place) -> str:
    return str(Path(path).expanduser().absolute())


def _load(
    name: str,
    folder: Path | None,
    test: Path | None,
    size: int | None,
    options: TableOptions,
    like: Schema | None,
) -> Dataset:
    def refuse(what: str, **given: object) -> None:
        for option, value in given.items():
            if value is not None and value != ():
                raise InputError(f"{flag(option)} is not for {what}. Leave it out.")

    label = options.label
    of_tables = {
        name: v for name, v in vars(options).items() if name not in ("label", "shift", "empty_rows")
    }
    of_text = {name: of_tables[name] for name in ("separator", "decimal", "header", "encoding")}

    def of_arrays(parts: list[Examples]) -> list[Examples]:
        refuse("arrays", **of_text, missing=options.missing, na=options.na)
        if any(laid_out(part).ndim > 2 for part in parts):
            refuse("images", **of_tables)
            return parts
        unlabelled = dataclasses.replace(options, label=None)
        own = like and dataclasses.replace(like, label=None)
        found = features.examples([*map(as_grid, parts)], unlabelled, own)
        return [dataclasses.replace(f, y=part.y) for f, part in zip(found, parts, strict=True)]

    folder = folder and folder.expanduser()
    if name in SOURCES:
        refuse(name, label=label, test_data=test, size=size, **of_tables)
        return official.load(name, folder)
    if name.startswith("tfds:"):
        refuse(name, test_data=test)
        found = tfds.read(name.removeprefix("tfds:"), folder, label, size)
        return assemble(name, of_arrays(found), size)

    paths = [path.expanduser() for path in (Path(name), test) if path]
    kinds = [kind_of(path) for path in paths] if name.strip() else ["nothing"]
    if (kinds[0] != kinds[-1] and not READERS.keys() >= {*kinds}) or not name.strip():
        raise InputError(
            f"The data and any {flag('test_data')} must be two tables, arrays or folders."
        )
    refuse("a path", data_dir=folder)
    parts: list[Examples]
    if kinds[0] == "folder":
        refuse("a folder of images", label=label, **of_tables)
        parts = pictures.read(paths, size)
    elif kinds[0] == "arrays":
        parts = of_arrays([part for path in paths for part in arrays.read(path, label)])
    else:
        if "table" not in kinds:
            refuse("Parquet files", **of_text)
        parts = features.examples([READERS[kinds[0]](paths[0], options, like)], options, like)
        if test:
            schema = parts[0].schema
            parts += features.examples(
                [READERS[kinds[1]](paths[1], options, schema)], options, schema, False
            )
    if len(parts) > 2:
        raise InputError(f"{name} has a test set of its own. Leave out {flag('test_data')}.")
    # A folder named like a built-in set must not inherit its settings.
    own = paths[0].resolve().name
    return assemble(f"./{own}" if own in SOURCES else own, parts, size)


def as_grid(part: Examples) -> Grid:
    x = laid_out(part, least=1)
    if x.ndim != 2:
        raise InputError(f"{part.place} has shape {x.shape}, where a table (n, columns) is needed.")
    check_size(part.place, x.shape)
    extent(x, part.place)  # It names any value that is not finite.
    return Grid(part.place, {str(i + 1): column for i, column in enumerate(x.T)}, named=False)


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "folder"
    if not path.is_file():
        close = difflib.get_close_matches(str(path).lower(), SOURCES, 1)
        raise InputError(
            f"There is no file or folder {path}. Give a path, tfds:NAME, or one of "
            f"{', '.join(SOURCES)}.{f' Did you mean {close[0]}?' if close else ''}"
        )
    suffix = path.suffix.lower()
    if suffix in _FOREIGN:
        raise InputError(f"{path} is a {suffix} file, which is not read. Save it as CSV or .npz.")
    if suffix in _ARCHIVES or path.name.endswith(".tar.gz") or suffix in folders.SUFFIXES:
        raise InputError(f"{path} is an archive or one image. Pass a folder, or a table or array.")
    with path.open("rb") as file:
        start = file.read(6)
    if suffix in (".parquet", ".pq") or start.startswith(parquet.MAGIC):
        return "parquet"
    return "arrays" if suffix in (".npy", ".npz") or start == arrays.MAGIC else "table"
