"""From a name or a path to a data set."""

import dataclasses
import difflib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .._checks import check_count
from .._framing import Framing
from .._messages import InputError, flag
from . import arrays, arrow, features, folders, labels, official, pictures, table, tfds, workbook
from .dataset import Dataset
from .examples import Examples, Size, assemble, extent, laid_out
from .grid import Grid
from .limits import check_size
from .schema import Schema, TableOptions
from .sources import SOURCES

_FOREIGN = (".pkl", ".pickle", ".pt", ".pth", ".xls", ".ods", ".h5", ".hdf5")
_ARCHIVES = (".tar", ".tgz", ".7z")

READERS: dict[str, Callable[..., Grid]] = {
    "table": table.read,
    "arrow": arrow.read,
    "fields": arrays.read_fields,
}
_NOT_FLAGS = "shift", "empty_rows", "reading"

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
    sheet: str | None = None,
    holdout: str | None = None,
) -> Dataset:
    """Loads any data that the commands take, and says on stderr what it made of it.

    Args:
        name: "digits", "mnist", "fashion-mnist", "cifar10", "svhn", "usps", "tfds:NAME", or the
            path of a table (CSV, Excel, Parquet or Feather), of an .npy or .npz file, or of a
            folder of images.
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
        sheet: Which of a workbook's sheets to read, if it has several.
        holdout: Which fifth is the test set: "random", "last", or a column whose equal values
            stay on one side. By default a table's dates or identifiers decide, or else chance.

    Examples:
        >>> data = rj.load_dataset("digits")
        >>> print(data.x_train.shape, data.x_test.shape, data.classes)
        (1437, 8, 8, 1) (360, 8, 8, 1) 10
    """
    options = {"label": label, "ignore": ignore, "keep": keep, "separator": separator}
    options |= {"decimal": decimal, "header": header, "encoding": encoding, "na": na}  # type: ignore[dict-item]
    options |= {"immutable": immutable, "categorical": categorical, "missing": missing}
    options |= {"sheet": sheet, "holdout": holdout}
    return load_like(None, name, data_dir, test_data=test_data, size=size, **options)


def load_like(
    like: Schema | None,
    name: Place,
    data_dir: Place | None,
    *,
    test_data: Place | None,
    size: Size,
    **given: Any,
) -> Dataset:
    """`load_dataset`, where a table gets the columns of a trained model's schema."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"name must be a name or a path, not {type(name).__name__}.")
    if not isinstance(size, Framing | None):
        check_count(flag("size"), size)
    for option in ("ignore", "keep", "immutable", "categorical", "na"):
        if (names := given.get(option)) is not None:
            given[option] = (names,) if isinstance(names, str) else tuple(map(str, names))
    label = given["label"] = None if given["label"] is None else str(given["label"])
    options = TableOptions(**given)
    named = isinstance(name, str) and (name in SOURCES or name.startswith("tfds:"))
    name = f"./{name}" if not named and str(name) in SOURCES else str(name)
    folder, test = (None if each is None else Path(each) for each in (data_dir, test_data))
    source = {"data": name if named else _absolute(name), **vars(options)}
    source |= {"data_dir": folder and _absolute(folder), "test_data": test and _absolute(test)}
    source = {name: value for name, value in source.items() if name not in _NOT_FLAGS}
    if label and label.endswith(".npy"):
        source["label"] = _absolute(label)
    data = _load(name, folder, test, size, options, like)
    source["size"] = size if isinstance(size, int) else None
    return dataclasses.replace(data, source=source)


def name_of(given: str) -> str:
    """What data are called, as far as that is known without reading them."""
    if given in SOURCES or given.startswith("tfds:"):
        return given
    # A folder named like a built-in set must not inherit its settings.
    own = Path(given).expanduser().resolve().name
    return f"./{own}" if own in SOURCES else own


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
    size: Size,
    options: TableOptions,
    like: Schema | None,
) -> Dataset:
    def refuse(what: str, **given: object) -> None:
        for option, value in given.items():
            if value is not None and value != ():
                raise InputError(f"{flag(option)} is not for {what}. Leave it out.")

    label = options.label
    of_tables = {n: v for n, v in vars(options).items() if n not in ("label", *_NOT_FLAGS)}
    if options.holdout in ("random", "last"):
        del of_tables["holdout"]
    if not any(Path(each).suffix.lower() in workbook.SUFFIXES for each in (name, test or "")):
        refuse("anything but a workbook", sheet=options.sheet)
    of_text = {name: of_tables[name] for name in ("separator", "decimal", "header", "encoding")}

    def of_arrays(parts: list[Examples]) -> list[Examples]:
        refuse("arrays", **of_text, missing=options.missing, na=options.na)
        if any(laid_out(part).ndim > 2 for part in parts):
            refuse("images", **of_tables)
            return parts
        unlabelled = dataclasses.replace(options, label=None)
        own = like and dataclasses.replace(like, label=None)
        first = parts[0]
        y = None if first.y is None else labels.flatten(first.y, len(first.x), first.place)
        found = features.examples([*map(as_grid, parts)], unlabelled, own, given=y)
        return [dataclasses.replace(f, y=part.y) for f, part in zip(found, parts, strict=True)]

    folder, side = folder and folder.expanduser(), None if isinstance(size, Framing) else size
    if name in SOURCES:
        refuse(
            name, label=label, test_data=test, size=side, **of_tables | {"holdout": options.holdout}
        )
        return official.load(name, folder, options.reading)
    if name.startswith("tfds:"):
        refuse(name, test_data=test)
        found = tfds.read(name.removeprefix("tfds:"), folder, label, size)
        return assemble(name, of_arrays(found), size, options)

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
            refuse("a table that is not text", **of_text)
        parts = features.examples([READERS[kinds[0]](paths[0], options, like)], options, like)
        if test:
            schema = parts[0].schema
            parts += features.examples(
                [READERS[kinds[1]](paths[1], options, schema)], options, schema, False
            )
    if len(parts) > 2:
        raise InputError(f"{name} has a test set of its own. Leave out {flag('test_data')}.")
    return assemble(name_of(str(paths[0].absolute())), parts, size, options)


def as_grid(part: Examples) -> Grid:
    x = laid_out(part, least=1)
    if x.ndim != 2:
        raise InputError(f"{part.place} has shape {x.shape}, where a table (n, columns) is needed.")
    check_size(part.place, x.shape)
    extent(x, part.place)  # It names any value that is not finite.
    return Grid(part.place, {str(i + 1): column for i, column in enumerate(x.T)}, named=False)


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "arrow" if arrow.parts(path) and not folders.has_any(path) else "folder"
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
    if suffix in arrow.SUFFIXES or start.startswith(arrow.MAGIC):
        return "arrow"
    if arrays.has_fields(path):
        return "fields"
    return "arrays" if suffix in (".npy", ".npz") or start == arrays.MAGIC else "table"
