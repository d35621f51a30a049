"""New data for a trained model: in its own order, and read as the training data was."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.framing import Framing
from .._core.messages import InputError, flag, note
from . import arrays, examples
from .formats import TABLES, as_grid, kind_of
from .images import folders, pictures
from .named import official
from .named.sources import SOURCES
from .schema import Schema, TableOptions
from .tables import features, suspects
from .tables.grid import Grid, find_column, matches


@dataclasses.dataclass(frozen=True)
class Wanted:
    """What a run knows of its inputs. `white` is what its images were divided by."""

    shape: tuple[int, ...]
    pixels: bool
    white: float | None
    resized: bool
    schema: Schema | None
    framing: Framing | None


def read(
    name: str, folder: Path | None, options: TableOptions, wanted: Wanted, ids: Sequence[str] | None
) -> tuple[list[Any], list[str], dict[str, np.ndarray]]:
    """Its parts of float32 inputs, a folder's paths, and the text of a table's columns `ids`."""
    if ids and len(wanted.shape) != 1:
        raise InputError(f"{flag('id')} names a table's columns, and the model takes images.")
    if name in SOURCES:
        data = official.load(name, folder)
        note(f"{name}: the {len(data.x_train):,} training images, and then the test images.")
        parts = [_images(examples.Examples(name, x), wanted) for x in (data.x_train, data.x_test)]
        return parts, [], {}
    path = Path(name).expanduser()
    kind, is_table = kind_of(path), len(wanted.shape) == 1
    if kind != "arrays" and is_table == (kind == "folder"):
        raise InputError(f"The model takes {'a table' if is_table else 'images'}, unlike {path}.")
    if kind == "folder":
        paths = folders.images(path)
        x, white, _ = pictures.decoded(paths, path, wanted.framing, wanted.shape)
        wanted = dataclasses.replace(wanted, shape=x.shape[1:])
        part = examples.Examples(str(path), x, white=white)
        return [_images(part, wanted)], [p.relative_to(path).as_posix() for p in paths], {}
    if not is_table:
        return [_images(part, wanted) for part in arrays.read(path, None, labelled=False)], [], {}
    schema = wanted.schema or Schema.of_columns([str(i + 1) for i in range(wanted.shape[0])], False)
    if kind == "arrays":
        grids = [as_grid(part) for part in arrays.read(path, None, labelled=False)]
    else:
        # A reader keeps the text of what is left out, and so the zeros that lead a number.
        worded = dataclasses.replace(
            schema, left_out=schema.left_out | dict.fromkeys(ids or (), "")
        )
        grids = [TABLES[kind](path, options, worded)]
    told: list[str] = []
    parts = [features.inputs(grid, schema, told) for grid in grids]
    for text in told:
        note(text)
    if ids is None:
        ids = [name for name in grids[0].columns if _names_rows(name, schema)]
    own = (find_column(grids[0].columns, name, "id", path) for name in ids)
    return parts, [], {name: _texts(grids, name) for name in own}


def _names_rows(name: str, schema: Schema) -> bool:
    if matches(schema.features, name):
        return False
    why = next((schema.left_out[each] for each in matches(schema.left_out, name)), None)
    return why in suspects.OF_NAMES or suspects.is_called_an_id(name)


def _texts(grids: list[Grid], name: str) -> np.ndarray:
    columns = [grid.words(name) for grid in grids]
    return np.concatenate([np.array(each.texts, str)[each.index] for each in columns])


def _images(part: examples.Examples, wanted: Wanted) -> Any:
    x = examples.laid_out(part, least=1)
    fits = wanted.resized or x.shape[1:] == wanted.shape
    if x.ndim != 4 or x.shape[3] != wanted.shape[2] or not fits:
        raise InputError(
            f"The model takes examples of shape {wanted.shape}, and {part.place} has {x.shape[1:]}."
        )
    framing = wanted.framing if x.shape[1:] != wanted.shape else None
    if framing:
        wanted = dataclasses.replace(wanted, shape=(*framing.sides, x.shape[3]))
    low, high = examples.extent(x, part.place)
    white = None
    if wanted.pixels:
        # These may all be dark, so their brightest pixel cannot tell their scale.
        by_type = {"uint8": 255, "uint16": 65535}.get(x.dtype.name)
        unit = high <= 1 + 1e-6 and (by_type is None or wanted.white == 1)
        white = part.white or (1 if unit else by_type or max(wanted.white or 0, 255))
        if low < -1e-6 or high > white + 1e-6:
            raise InputError(
                f"The model takes pixels, and {part.place} runs from {low:g} to {high:g}. Scale it "
                "to [0, 1]."
            )
    return examples.gather(x, np.arange(len(x)), wanted.shape, white, True, framing)
