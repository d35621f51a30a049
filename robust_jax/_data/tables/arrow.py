"""Parquet and Feather files, and folders of Parquet files."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ..._core.messages import InputError, flag
from ..limits import check_size
from ..schema import Schema, TableOptions
from .grid import Grid, folded

SUFFIXES = ".parquet", ".pq", ".feather", ".arrow"
_FEATHER = b"ARROW1"

_FEW = 20


def parts(folder: Path) -> list[Path]:
    """The Parquet files below a folder, without what Spark and its kin keep beside them."""
    found = (path for suffix in SUFFIXES[:2] for path in folder.rglob(f"*{suffix}"))
    own = (p for p in found if not any(n[0] in "._" for n in p.relative_to(folder).parts))
    return sorted(filter(Path.is_file, own))


def is_one(path: Path) -> bool:
    if path.is_dir():
        return bool(parts(path))
    with path.open("rb") as file:
        return path.suffix.lower() in SUFFIXES or file.read(6).startswith((b"PAR1", _FEATHER))


def _table(path: Path) -> Any:
    import pyarrow.dataset

    if path.is_dir():
        names = " ".join(str(part.relative_to(path)) for part in parts(path))
        if re.search("(?i)train", names) and re.search("(?i)test|val|dev", names):
            raise InputError(f"{path} has several splits. Pass one, and {flag('test_data')}.")
        if (path / "_delta_log").is_dir():
            raise InputError(f"{path} is a Delta table, with old rows too. Save it as Parquet.")
        files = [*map(str, parts(path))]
        data = pyarrow.dataset.dataset(files, partitioning="hive", partition_base_dir=str(path))
    else:
        with path.open("rb") as file:
            kind = "feather" if file.read(len(_FEATHER)) == _FEATHER else "parquet"
        data = pyarrow.dataset.dataset(path, format=kind)
    if len(names := data.schema.names) > len({*names}):
        raise InputError(f"{path} has several columns of one name. Rename them.")
    check_size(path, (data.count_rows(), len(names)))
    return data.to_table()


def read(path: Path, options: TableOptions, like: Schema | None = None) -> Grid:
    try:
        table = _table(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from None
    if not table.num_rows or not table.num_columns:
        raise InputError(f"{path} is empty.")
    indices = (table.schema.pandas_metadata or {}).get("index_columns", ())
    unfit = {name: "is the saved index" for name in indices if isinstance(name, str)}
    columns: dict[str, np.ndarray] = {}
    categorical = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind, used = column.type, folded(name) not in map(folded, options.ignore)
        used = used and (like is None or name in like.features or f"{name}[0]" in like.features)
        if pa.types.is_nested(kind):
            columns |= _listed(path, name, column) if used else {name: np.full(len(column), None)}
            continue
        if isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
            unfit[name] = f"holds {kind}"
            column = pa.chunked_array([[*map(_text, column.to_pylist())]], pa.string())
        elif not pa.types.is_floating(kind) and not (
            pa.types.is_integer(kind) and not column.null_count
        ):
            column = column.cast(pa.string())  # As a CSV file would have it.
        if pa.types.is_timestamp(kind):
            column = pyarrow.compute.replace_substring_regex(column, r"( 00:00:00)?(\.0+)?$", "")
        # Text with very many values may well be numbers that were never converted.
        worded = kind in (pa.string(), pa.large_string()) and len(column.unique()) <= _FEW
        categorical += [name] * (worded or pa.types.is_dictionary(kind))
        columns[name] = column.to_numpy(zero_copy_only=False)
    grid = Grid.of(str(path), columns)
    return dataclasses.replace(grid, categorical=tuple(categorical), unfit=unfit)


def _text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell[:100].decode(errors="backslashreplace")
    return "" if cell is None else str(cell)


def _listed(path: Path, name: str, column: Any) -> dict[str, np.ndarray]:
    """A column for each place of a list of numbers, such as an embedding."""
    inner = getattr(column.type, "value_type", pa.null())
    numbers = pa.types.is_floating(inner) or pa.types.is_integer(inner)
    if not numbers or column.null_count or len(pa.compute.list_value_length(column).unique()) > 1:
        raise InputError(
            f"{path}, column {name!r}, holds {column.type}, and not equally many numbers in every "
            f"row. Give each number a column, or leave that column out with {flag('ignore')}."
        )
    values = pyarrow.compute.list_flatten(column)
    check_size(path, shape := (len(column), len(values) // len(column)))
    return {f"{name}[{i}]": each for i, each in enumerate(values.to_numpy().reshape(shape).T)}
