"""Parquet files."""

import dataclasses
from pathlib import Path

from .._messages import InputError, flag
from .grid import Grid, folded
from .limits import check_size
from .schema import Schema, TableOptions

MAGIC = b"PAR1"

_FEW = 20


def read(path: Path, options: TableOptions, like: Schema | None = None) -> Grid:
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(path, (file.metadata.num_rows, file.metadata.num_columns))
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from None
    if not table.num_rows or not table.num_columns:
        raise InputError(f"{path} is empty.")
    columns, categorical = {}, []
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind, ignored = column.type, folded(name) in map(folded, options.ignore)
        if name in columns:
            raise InputError(f"{path} has several columns named {name!r}. Rename them.")
        if pa.types.is_nested(kind) or pa.types.is_binary(kind):
            if not ignored and (like is None or name in like.features):
                raise InputError(
                    f"{path}, column {name!r}, holds {kind}. Give each number a column, save the "
                    f"data as .npz, or leave that column out with {flag('ignore')}."
                )
            column = pa.nulls(len(column), pa.string())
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
    return dataclasses.replace(Grid.of(str(path), columns), categorical=tuple(categorical))
