"""Image files."""

import contextlib
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..._core.framing import Framing, Sides
from ..._core.messages import InputError, flag, note
from ..examples import Examples, Size, fit_image
from ..limits import MOST_PER_EXAMPLE, check_size
from . import folders

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
MIXED_SIDE = 64


def read(places: list[Path], size: Size) -> list[Examples]:
    given, places = places, folders.splits(places[0])
    # A test folder may hold a single class, which is then no wrapper.
    classes = {p.name for p in places[0].iterdir() if p.is_dir()}
    for folder in given[1:]:
        holds_a_class = classes & {p.name for p in folder.iterdir()}
        places += [folder] if holds_a_class else folders.splits(folder)
    listed = [folders.labelled(folder) for folder in places]
    x, white, size = decoded([path for paths, _ in listed for path in paths], places[0], size)
    parts = np.split(x, np.cumsum([len(paths) for paths, _ in listed])[:-1])
    return [
        Examples(
            str(folder), part, np.array(labels, object) if labels else None, white=white, size=size
        )
        for folder, part, (_, labels) in zip(places, parts, listed, strict=True)
    ]


def decoded(
    paths: list[Path], place: object, size: Size, shape: tuple[int, ...] | None = None
) -> tuple[np.ndarray, float | None, Size]:
    """The pixels, white's value if the files tell it, and how they were resized.

    A `shape` is a trained model's. If that has a framing too, only images of the shape that it
    enlarges inside stay as they are.
    """
    found, colour, depths = set(), False, set()
    for path in paths:
        with _opened(path) as image:
            _check_whole(image)
            found.add(_upright_size(image))
            colour |= _has_colour(image)
            depths.add(image.mode.startswith("I"))
    channels, deep = shape[2] if shape else 3 if colour else 1, True in depths
    if shape is None:
        sides, size = fitted(found, channels, size)
    elif isinstance(size, Framing) and not (found == {shape[:2]} and size.enlarges(found)):
        sides = size.sides
    else:
        sides, size = (shape[0], shape[1]), None
    framing = size if isinstance(size, Framing) else None
    check_size(place, (len(paths), *sides, channels), True, not deep, framed=bool(framing))
    x = np.empty((len(paths), *sides, channels), np.uint16 if deep else np.uint8)
    for i, path in enumerate(paths):
        with _opened(path) as image:
            plain = _plain(image, channels == 3, opaque=bool(framing and framing.timm))
            values = np.asarray(fit_image(plain, *sides, framing)).reshape(*sides, -1)
            if plain.mode == "I":
                values = values.clip(0, 65535)  # A bicubic filter overshoots.
            x[i] = values * np.uint16(257) if deep and plain.mode != "I" else values
    return x, 65535 if len(depths) > 1 else None, size


def framed(paths: list[Path], framing: Framing, channels: int) -> np.ndarray:
    """Every one at the framing's size, however small it is."""
    return decoded(paths, "The batch", framing, (*framing.sides, channels))[0]


def fitted(found: Collection[Sides], channels: int, size: Size) -> tuple[Sides, Size]:
    """The sides that images of these sizes get, and by what."""
    first = next(iter(found))
    if isinstance(size, Framing):
        return (first, None) if size.enlarges(found) else (size.sides, size)
    if not size and (len(found) > 1 or first[0] * first[1] * channels > MOST_PER_EXAMPLE):
        size = min(int(np.median([*map(min, found)])), MIXED_SIDE)
        why = "differ in size" if len(found) > 1 else "are large"
        note(
            f"The images {why}, so they are cropped and resized to {size}×{size}: "
            f"see {flag('size')}."
        )
    return ((size, size), size) if size else (first, None)


def sizes(places: list[Path]) -> set[Sides]:
    found = set()
    for path in (path for folder in places for path in folders.images(folder)):
        with _opened(path) as image:
            found.add(image.size)
    return found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            yield image
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise InputError(f"{path} has more than the limit of {most:,} pixels. Shrink it.") from None
    except InputError as error:
        raise InputError(f"The image {path} {error}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None


def _check_whole(image: Image.Image) -> None:
    """Refuses what Pillow would read only in part."""
    as_array = "Save the images as one .npy array."
    # A phone's JPEG may hold a preview or a depth map beside the photograph.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise InputError("has several pages or frames. Save each as a file, or all as an array.")
    if image.mode == "F":
        raise InputError(f"has floats for pixels. {as_array}")
    for arguments in (tile[3] for tile in getattr(image, "tile", ())):
        raw, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
        wide = image.format == "PPM" and rest and rest[0] > 255
        deep = wide or any(f";16{end}" in str(raw) for end in "BLN")
        if deep and not image.mode.startswith("I"):
            raise InputError(
                f"has 16 bits in several channels, of which 8 would be read. {as_array}"
            )


def _upright_size(image: Image.Image) -> tuple[int, int]:
    if image.format == "TIFF":
        image.load()  # Pillow turns these itself.
    turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
    return image.size if turned else (image.size[1], image.size[0])


def _has_colour(image: Image.Image) -> bool:
    if image.mode not in ("P", "PA"):
        return image.mode not in _GREY
    return bool(np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=-1).any())


def _plain(image: Image.Image, colour: bool, opaque: bool) -> Image.Image:
    """Upright, and unless `opaque`, on white where it was transparent."""
    # Pillow turns round only the shallower TIFFs in which 0 is white.
    inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise InputError(
                "has values that 16 bits cannot hold. Save the images as one .npy array."
            )
        return Image.fromarray((65535 - values if inverted else values).astype(np.int32))
    if image.has_transparency_data and not opaque:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if colour else "L")
