"""From what a reader found to a data set: layout, scale, labels and the split."""

import dataclasses

import numpy as np
from PIL import Image, ImageOps

from .._messages import InputError, flag, note
from . import labels
from .dataset import Dataset
from .limits import check_size
from .schema import Schema

_BLOCK = 2**22  # Values converted at a time, so that no step copies all the data.


@dataclasses.dataclass(frozen=True)
class Examples:
    """One split as it was stored. `place` names it in errors."""

    place: str
    x: np.ndarray
    y: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    schema: Schema | None = None


def assemble(name: str, parts: list[Examples], size: int | None) -> Dataset:
    """`parts` is a training and a test set, or one set from which a fifth is held out."""
    if size is not None and parts[0].x.ndim < 3:
        raise InputError(f"{flag('size')} is for images, and {name} is a table. Leave it out.")
    xs = [_laid_out(part) for part in parts]
    shapes = [x.shape[1:] if size is None else (size, size, x.shape[-1]) for x in xs]
    _check_alike(parts, shapes)
    images = len(shapes[0]) == 3
    check_size(name, (sum(map(len, xs)), *shapes[0]), resizable=images)
    ranges = np.array([_extent(x, part.place) for x, part in zip(xs, parts, strict=True)])
    low, high = ranges[:, 0].min(), ranges[:, 1].max()
    if low == high:
        raise InputError(f"Every value in {name} is {low:g}, so there is nothing to learn.")
    white = _white(xs[0].dtype, low, high) if images else None

    ys, names = [np.zeros(len(x), np.int32) for x in xs], ()
    given = [labels.flatten(p.y, len(p.x), p.place) for p in parts if p.y is not None]
    if given:
        ys, names = labels.number(given, name)  # type: ignore[assignment]
    # Files are often sorted by class. The order ignores the seed, so every run has one test set.
    rows = [np.random.default_rng(0).permutation(len(x)) for x in xs]
    joined = len(parts) == 1
    if joined:
        xs, ys, rows = xs * 2, ys * 2, np.split(rows[0], [len(xs[0]) - len(xs[0]) // 5])
    train, test = (
        (_gather(x, order, shapes[0], white), y[order])
        for x, y, order in zip(xs, ys, rows, strict=True)
    )
    data = Dataset(
        *train, *test, name, names, bool(white), parts[0].columns, (rows[0], rows[1]), joined
    )
    if data.is_table:
        columns = zip(data.x_train.T, data.x_test.T, strict=True)
        spread = (float(np.concatenate(pair).std(dtype=np.float64)) for pair in columns)
        data = dataclasses.replace(data, deviations=tuple(spread), schema=parts[0].schema)
    note(_describe(data, white, low, high))
    return data


def _laid_out(part: Examples) -> np.ndarray:
    """A view of shape (n, columns) or (n, height, width, channels)."""
    x = part.x
    if x.dtype.kind not in "biuf":
        raise InputError(f"{part.place} holds {x.dtype}, not real numbers. Save it as floats.")
    if not 1 <= x.ndim <= 4 or x.size == 0 or len(x) < 2:
        raise InputError(
            f"{part.place} has shape {x.shape}. Give two or more examples along axis 0, as rows "
            "(n, columns) or as images (n, height, width) with or without a channel axis."
        )
    if x.ndim in (1, 3):
        return x[..., None]
    if x.ndim == 4:
        first, middle, last = x.shape[1:]
        if last > 4 and first < last and (first <= 4 or middle == last):
            return x.transpose(0, 2, 3, 1)
    return x


def _check_alike(parts: list[Examples], shapes: list[tuple[int, ...]]) -> None:
    first, last = parts[0], parts[-1]
    if first.columns != last.columns:
        differ = sorted({*first.columns} ^ {*last.columns})[:5] or ["their order"]
        raise InputError(
            f"The columns of {first.place} and {last.place} differ: {', '.join(differ)}. Give "
            "both the same header."
        )
    eight_bit = [part.x.dtype == np.uint8 and part.x.ndim > 2 for part in (first, last)]
    if shapes[0] != shapes[-1] or eight_bit[0] != eight_bit[1]:
        raise InputError(
            f"An example is {first.x.dtype} of shape {shapes[0]} in {first.place}, but "
            f"{last.x.dtype} of shape {shapes[-1]} in {last.place}. Save both alike."
        )
    if (first.y is None) != (last.y is None):
        raise InputError(f"Only one of {first.place} and {last.place} has labels. Label both.")


def _blocks(x: np.ndarray, count: int) -> list[slice]:
    step = max(_BLOCK // x[0].size, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def _extent(x: np.ndarray, place: str) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for block in _blocks(x, len(x)):
        values = x[block].astype(np.float64)
        bad = ~(np.abs(values) <= np.finfo(np.float32).max)
        if bad.any():
            example, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
            raise InputError(
                f"{place} has {values[bad][0]:g} at index {[block.start + example, *rest]}, where "
                "a finite float32 is needed. Fill it in, or drop that example."
            )
        low, high = min(low, values.min()), max(high, values.max())
    return low, high


def _white(dtype: np.dtype, low: float, high: float) -> float | None:
    """What to divide images by to put them in [0, 1], or None if they have units of their own."""
    if low < -1e-6:
        return None
    if high <= 1 + 1e-6:
        return 1
    if dtype == np.uint8 or 127 < high <= 255:
        return 255
    return 65535 if dtype == np.uint16 and high > 32767 else None


def fit_image(image: Image.Image, height: int, width: int) -> Image.Image:
    """Crops the centre to the new proportions, and resizes it."""
    if image.size == (width, height):
        return image
    return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)


def fit_array(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`fit_image` for one array (height, width, channels)."""
    if x.shape == shape:
        return x
    planes = (Image.fromarray(plane) for plane in x.transpose(2, 0, 1))
    return np.stack([np.asarray(fit_image(plane, *shape[:2])) for plane in planes], axis=-1)


def _gather(
    x: np.ndarray, rows: np.ndarray, shape: tuple[int, ...], white: float | None
) -> np.ndarray:
    out = np.empty((len(rows), *shape), np.float32)
    for block in _blocks(x, len(rows)):
        values = x[rows[block]].astype(np.float32)
        if values.shape[1:] != shape:
            values = np.stack([fit_array(each, shape) for each in values])
        # Adding 0 makes -0 into 0, so that equal data have equal checksums.
        out[block] = (np.clip(values / np.float32(white), 0, 1) if white else values) + 0
    return out


def _describe(data: Dataset, white: float | None, low: float, high: float) -> str:
    kind = f"rows of {data.shape[0]:,} columns"
    if not data.is_table:
        scale = f"in their own units, from {low:.4g} to {high:.4g}"
        if white:
            scale = "in [0, 1]" if white == 1 else f"divided by {white} to lie in [0, 1]"
        kind = f"images of shape {data.shape}, {scale}"
    shown = ", ".join(map(str, data.labels[:10])) + ", ..." * (data.classes > 10)
    classes = f"{data.classes} classes ({shown})" if data.labels else "no labels"
    return f"{data.name}: {len(data.x_train) + len(data.x_test):,} {kind}; {classes}."
