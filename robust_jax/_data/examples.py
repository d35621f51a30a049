"""From what a reader found to a data set: layout, scale, labels and the split."""

import dataclasses
import math
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .._core import pixels
from .._core.framing import Framing
from .._core.messages import InputError, flag, listed, note
from . import holdout, labels
from .dataset import Dataset
from .limits import MOST_PER_EXAMPLE, check_size
from .schema import READING, Schema, TableOptions

Size = int | Framing | None  # The side of a central square, or a published model's own way.

_BLOCK = 2**22  # Values converted at a time, so that no step copies all the data.


@dataclasses.dataclass(frozen=True)
class Examples:
    """One split as it was stored. `place` names it in errors."""

    place: str
    x: np.ndarray
    y: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    schema: Schema | None = None
    caveats: tuple[str, ...] = ()
    white: float | None = None  # If the files say what it is.
    size: Size = None  # How the files were resized.
    plan: holdout.Plan | None = None


def assemble(name: str, parts: list[Examples], size: Size, options: TableOptions) -> Dataset:
    """`parts` is a training and a test set, or one set from which a fifth is held out."""
    if isinstance(size, int) and parts[0].x.ndim < 3:
        raise InputError(f"{flag('size')} is for images, and {name} is a table. Leave it out.")
    xs = [laid_out(part) for part in parts]
    framing = size if isinstance(size, Framing) else None
    if framing and not parts[0].size and (xs[0].ndim < 3 or xs[0][0].size <= MOST_PER_EXAMPLE):
        size = framing = None  # The model resizes them inside.
    sides = framing.sides if framing else size and (size, size)
    shapes = [(*sides, x.shape[-1]) if sides else x.shape[1:] for x in xs]
    _check_alike(parts, shapes)
    images = len(shapes[0]) == 3
    as_bytes = images and all(x.dtype == np.uint8 and x.shape[1:] == shapes[0] for x in xs)
    check_size(name, shape := (sum(map(len, xs)), *shapes[0]), images, as_bytes, bool(framing))
    ranges = np.array([extent(x, part.place) for x, part in zip(xs, parts, strict=True)])
    low, high = ranges[:, 0].min(), ranges[:, 1].max()
    if low == high:
        raise InputError(f"Every value in {name} is {low:g}, so there is nothing to learn.")
    white = parts[0].white or (_white(xs[0].dtype, low, high) if images else None)
    if images and np.spacing(np.float32(max(-low, high))) > 1e-4 * (high - low):
        raise InputError(
            f"{name} runs from {low:.17g} to {high:.17g}, and float32 cannot hold such small "
            "differences of such large values. Subtract a constant from them."
        )

    ys, names = [np.zeros(len(x), np.int32) for x in xs], ()
    given = [labels.flatten(p.y, len(p.x), p.place) for p in parts if p.y is not None]
    if given:
        ys, names = labels.number(given, name)  # type: ignore[assignment]
    if len(unknown := np.setdiff1d(ys[-1], ys[0])):
        raise InputError(
            f"{parts[-1].place} has the labels {', '.join(repr(names[i]) for i in unknown[:5])}, "
            f"which {parts[0].place} lacks. Spell them alike, or drop those test examples."
        )
    joined = len(parts) == 1
    rows, cut, copies, caveats = _held_out(name, parts, xs, ys, options)
    if joined:
        xs, ys = xs * 2, ys * 2
    if 0 < len(tested := np.unique(ys[1][rows[1]])) < len(names) and parts[0].plan:
        caveats.append(f"The test set has only {len(tested)} of the {len(names)} classes.")
    if names and names[0] == -1 and names[1:] not in ((1,), (0, 1)):  # type: ignore[misc]
        caveats.append(
            "The label -1 counts as a class. If it marks unlabelled examples, drop them."
        )
    lazily = math.prod(shape) > pixels.MOST_AS_FLOATS
    train, test = (
        (gather(x, order, shapes[0], white, lazily, framing), y[order])
        for x, y, order in zip(xs, ys, rows, strict=True)
    )
    data = Dataset(
        *train, *test, name, names, bool(white), parts[0].columns, (rows[0], rows[1]), joined
    )
    data = dataclasses.replace(
        data,
        caveats=tuple(caveats),
        white=white,
        resized=parts[0].size or size,
        _copies=copies,
        _cut=cut,
    )
    if data.is_table:
        columns = zip(data.x_train.T, data.x_test.T, strict=True)
        spread = (float(np.concatenate(pair).std(dtype=np.float64)) for pair in columns)
        data = dataclasses.replace(data, deviations=tuple(spread), schema=parts[0].schema)
    note("\n".join([_describe(data, white, low, high), *caveats]))
    return data


def _held_out(
    name: str,
    parts: list[Examples],
    xs: list[np.ndarray],
    ys: list[np.ndarray],
    options: TableOptions,
) -> tuple[list[np.ndarray], int | None, bool, list[str]]:
    """Both sets' rows, where validation starts, whether equal examples are copies, and caveats."""
    equal, plan = holdout.groups(xs), parts[0].plan or holdout.Plan(int(options.holdout == "last"))
    published = name.startswith("tfds:") and len(parts) > 1  # Its protocol includes any copies.
    copies = not published and holdout.are_copies(xs, equal)
    caveats, cut = [text for part in parts for text in part.caveats], None
    if options.reading < READING:
        rows = holdout.as_released(ys, equal if copies else None, options.reading)
    else:
        fitting, validating, testing = holdout.choose(ys, equal if copies else None, plan)
        rows, cut = [np.concatenate([fitting, validating]), testing], len(fitting)
        if len(parts) > 1 and not len(testing):
            raise InputError(
                f"Every example of {parts[1].place} is in {parts[0].place} too. Give a test set "
                "of other examples."
            )
        if len(parts) == 1 and plan.column:
            caveats.append(f"{plan} {flag('holdout', 'random')} draws single rows.")
    return rows, cut, copies, caveats + holdout.caveats(equal, rows, copies)


def laid_out(part: Examples, least: int = 2) -> np.ndarray:
    """A view of shape (n, columns) or (n, height, width, channels)."""
    x = part.x
    if x.dtype.kind not in "biuf":
        raise InputError(f"{part.place} holds {x.dtype}, not real numbers. Save it as floats.")
    if not 1 <= x.ndim <= 4 or x.size == 0 or len(x) < least:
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


def extent(x: np.ndarray, place: str) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for block in _blocks(x, len(x)):
        values = x[block]
        if x.dtype.kind == "f":
            values = values.astype(np.float64)
        bad = ~(np.abs(values) <= np.finfo(np.float32).max) if x.dtype.kind == "f" else np.False_
        if bad.any():
            example, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
            raise InputError(
                f"{place} has {values[bad][0]:g} at index {[block.start + example, *rest]}, where "
                "a finite float32 is needed. Fill it in, or drop that example."
            )
        low, high = min(low, float(values.min())), max(high, float(values.max()))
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


def fit_image(
    image: Image.Image, height: int, width: int, framing: Framing | None = None
) -> Image.Image:
    """Without a `framing`, crops the centre to the new proportions and resizes it."""
    if framing:
        return framing.apply(image)
    if image.size == (width, height):
        return image
    return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)


def fit_array(x: np.ndarray, shape: tuple[int, ...], framing: Framing | None = None) -> np.ndarray:
    """`fit_image` for one array (height, width, channels)."""
    if x.shape == shape and not framing:
        return x
    planes = (Image.fromarray(plane) for plane in x.transpose(2, 0, 1))
    fitted = [np.asarray(fit_image(plane, shape[0], shape[1], framing)) for plane in planes]
    return np.stack(fitted, axis=-1)


def gather(
    x: np.ndarray,
    rows: np.ndarray,
    shape: tuple[int, ...],
    white: float | None,
    lazily: bool,
    framing: Framing | None = None,
) -> Any:
    if lazily and white and x.dtype == np.uint8 and x.shape[1:] == shape:
        return pixels.Pixels(x, rows, white)
    out = np.empty((len(rows), *shape), np.float32)
    for block in _blocks(x, len(rows)):
        values = x[rows[block]].astype(np.float32)
        if values.shape[1:] != shape:
            values = np.stack([fit_array(each, shape, framing) for each in values])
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
    shown = listed(data.labels, 10)
    classes = f"{data.classes} classes ({shown})" if data.labels else "no labels"
    return f"{data.name}: {len(data.x_train) + len(data.x_test):,} {kind}; {classes}."
