"""What a loaded model accepts."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend.devices import true_float32
from .._core.arrays import is_concrete
from .._core.callables import STATIC
from .._core.demands import demand, demand_pixels
from .._core.framing import Framing
from .._core.messages import InputError
from .._data.schema import Schema
from .._data.tables import features
from .._data.tables.grid import Grid
from ..nets._conv import AS_PROVED


@dataclasses.dataclass(frozen=True)
class Origin:
    """The folder that a model came from. All are equal, so that models share compiled programs."""

    folder: Path = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """`slack` is how far outside [0, 1] a pixel may be. `table` is JSON, to be hashable.

    With a `framing`, the model also takes images of that size.
    """

    shape: tuple[int, ...]
    slack: float | None
    table: str
    framing: Framing | None = None

    @classmethod
    def of(cls, model: dict[str, Any], slack: float | None) -> "Inputs":
        table = {name: model.get(name) for name in ("schema", "columns")}
        stored = model["sizes"].get("framing") or model.get("resized")
        framing = Framing.of(stored) if isinstance(stored, list) else None
        return cls(tuple(model["input_shape"]), slack, json.dumps(table), framing)

    @property
    def schema(self) -> Schema | None:
        return Schema.of_model(json.loads(self.table))

    def prepared(self, table: Any) -> np.ndarray:
        if len(self.shape) != 1:
            raise InputError(f"This model takes an array of shape (n, {self._sizes}), not a table.")
        schema = self.schema or Schema.of_columns(map(str, range(1, self.shape[0] + 1)), False)
        if hasattr(table, "column_names"):  # Arrow's.
            table = dict(zip(table.column_names, table.columns, strict=True))
        if named := hasattr(table, "items"):
            grid = Grid.of("The table", table)
        elif (rows := np.asarray(table, object)).ndim == 2:
            columns = (np.array(column.tolist()) for column in rows.T)
            grid = Grid.of("The array", dict(enumerate(columns, 1)), named)
        else:
            raise InputError(
                f"Give a DataFrame, a dictionary of columns, or rows, not {rows.shape}."
            )
        return features.inputs(grid, schema)

    @property
    def _sizes(self) -> str:
        return ", ".join(map(str, self.shape))

    def checked(self, x: Any, any_size: bool) -> Array:
        if hasattr(x, "items") or hasattr(x, "column_names"):
            x = self.prepared(x)
        x = x if isinstance(x, Array) else np.asarray(x) if is_concrete(x) else jnp.asarray(x)
        first = -1 if any_size else 0
        framed = self.framing and x.shape[1:] == (*self.framing.sides, self.shape[-1])
        fits = framed or x.shape[1:][first:] == self.shape[first:]
        if not (fits and jnp.issubdtype(x.dtype, jnp.floating)):
            hint = " Or give a table's own columns to prepare." if len(self.shape) == 1 else ""
            raise InputError(
                f"This model takes floats of shape (n, {self._sizes}), not {x.dtype} of shape "
                f"{x.shape}. Reshape or convert them.{hint}"
            )
        if is_concrete(x) and len(x):
            self._check_values(np.asarray(x))
        elif not is_concrete(x):
            self._demand(x)
        return jnp.asarray(x)

    def _demand(self, x: Array) -> None:
        if self.slack is not None:
            demand_pixels(x)
        for column, shift, message in self._shifts if x.ndim == 2 else ():
            message = message.replace("{", "{{").replace("}", "}}")
            demand(jnp.abs(x[:, column] - shift) - jnp.abs(x[:, column]), 0, (0, np.inf), message)

    @property
    def _shifts(self) -> list[tuple[int, float, str]]:
        """For each shifted column, with what to say if it has not been."""
        schema, found = self.schema, []
        for name, shift in schema.shifts.items() if schema else ():
            message = (
                f"This model takes column {name!r} less {shift:.15g}, so that float32 holds it. "
                "Pass a DataFrame, or give the rows to prepare first."
            )
            found.append((schema.columns.index(name), shift, message))  # type: ignore[union-attr]
        return found

    def _check_values(self, x: np.ndarray) -> None:
        if not (finite := (np.abs(x) <= np.finfo(np.float32).max).reshape(len(x), -1).all(1)).all():
            raise InputError(f"Row {finite.argmin()} has NaN or infinity. Drop or repair it.")
        if self.slack is not None and np.any(np.abs(x - 0.5) > 0.5 + self.slack):
            raise InputError(
                f"This model takes pixels in [0, 1], but these run from {np.min(x)} to "
                f"{np.max(x)}. Rescale them: divide 8-bit images by 255, or the digits by 16."
            )
        for column, shift, message in self._shifts if x.ndim == 2 else ():
            if (np.abs(x[:, column] - shift) < np.abs(x[:, column])).any():
                raise InputError(message)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Checked:
    """Rejects inputs that the network would silently misread, and runs it as it was scored.

    Unless it is `exact`, a CPU may use Winograd's convolution, which a certificate does not cover.
    """

    unchecked: Any
    inputs: Inputs = dataclasses.field(metadata=STATIC)
    exact: bool = dataclasses.field(metadata=STATIC)
    origin: Origin = dataclasses.field(metadata=STATIC)

    def __call__(self, x: Any, **options: Any) -> Array:
        # A convolution's layer takes images of any size.
        x = self.inputs.checked(x, any_size=bool(options.get("layer")))
        if x.shape[0] == 0:
            one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
            like = jax.eval_shape(lambda x: self.unchecked(x, **options), one)
            return jnp.zeros((0, *like.shape[1:]), like.dtype)
        with jax.default_matmul_precision(AS_PROVED) if self.exact else true_float32():
            return self.unchecked(x, **options)
