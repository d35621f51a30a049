"""Parquet files."""

from pathlib import Path

from .._messages import InputError, flag
from .grid import Grid, folded
from .limits import check_size
from .schema import Schema, TableOptions

MAGIC = b"PAR1"


def read(path: Path, options: TableOptions, like: Schema | None = None) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(path, (file.metadata.num_rows, file.metadata.num_columns))
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from None
    if not table.num_rows or not table.num_columns:
        raise InputError(f"{path} is empty.")
    columns = {}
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
        columns[name] = column.to_numpy(zero_copy_only=False)
    return Grid.of(str(path), columns)
