"""Folders of image files, with a folder for each class or with none."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .._messages import InputError, flag, note
from .examples import Examples, fit_image
from .limits import check_size

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
_TESTS = ("test", "testing", "val", "valid", "validation")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
MIXED_SIDE = 64


def read(folders: list[Path], size: int | None) -> list[Examples]:
    folders = [part for folder in folders for part in _splits(folder)]
    listed = [_list(folder) for folder in folders]
    paths = [path for each, _ in listed for path in each]
    sizes, colour, deep = set(), False, True
    for path in paths:
        with _opened(path) as image:
            # For PNG, looking for a rotation would decode the whole image.
            turned = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            sizes.add(image.size if turned else image.size[::-1])
            colour |= image.mode not in _GREY
            deep &= image.mode.startswith("I;16")
    if size is None and len(sizes) > 1:
        size = mixed_size(list(sizes))
    height, width = (size, size) if size else sizes.pop()
    shape = height, width, 3 if colour else 1
    check_size(folders[0], (len(paths), *shape), resizable=True)
    parts = []
    for folder, (each, labels) in zip(folders, listed, strict=True):
        x = np.empty((len(each), *shape), np.uint16 if deep else np.uint8)
        for i, path in enumerate(each):
            with _opened(path) as image:
                plain = (
                    ImageOps.exif_transpose(image).convert("I") if deep else _plain(image, colour)
                )
                x[i] = np.asarray(fit_image(plain, height, width)).reshape(shape)
        parts.append(Examples(str(folder), x, np.array(labels) if labels else None))
    return parts


def sizes(folders: list[Path]) -> set[tuple[int, int]]:
    found = set()
    for path in (p for folder in folders for part in _splits(folder) for p in _list(part)[0]):
        with _opened(path) as image:
            found.add(image.size)
    return found


def mixed_size(sizes: list[tuple[int, ...]]) -> int:
    side = min(int(np.median([min(size[:2]) for size in sizes])), MIXED_SIDE)
    note(
        f"The images differ in size, so they are cropped and resized to {side}×{side}: "
        f"see {flag('size')}."
    )
    return side


def _shown(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _splits(folder: Path) -> list[Path]:
    inside = {p.name.lower(): p for p in folder.iterdir() if p.is_dir() and _shown(p.name)}

    def named(words: tuple[str, ...]) -> Path | None:
        matches = (p for w in words for name, p in inside.items() if w in re.split(r"[\W_]+", name))
        return next(matches, None)

    train, test = named(("train", "training")), named(_TESTS)
    # Beside other folders, "train" is a class of vehicle.
    if train and train != test and (test or len(inside) == 1):
        return [train, test] if test else [train]
    only = [*inside.values()] if len(inside) == 1 else []
    if only and not any(_shown(p.name) and p.suffix.lower() in SUFFIXES for p in folder.iterdir()):
        return _splits(only[0])  # Unpacking an archive often leaves such a wrapper.
    below = {
        frozenset(p.name for p in each.iterdir() if p.is_dir() and _shown(p.name))
        for each in inside.values()
    }
    if len(inside) > 1 and len(below) == 1 and len(shared := sorted(below.pop())) > 1:
        raise InputError(
            f"Every folder in {folder} holds {', '.join(shared[:5])}, so it is unclear which level "
            f"has the classes. Pass one folder of classes, and another as {flag('test_data')}."
        )
    return [folder]


def _list(folder: Path) -> tuple[list[Path], list[str]]:
    """The image files in order, and the name of the class folder that each is under."""
    paths: list[Path] = []
    others: list[Path] = []
    seen = set()
    for root, inside, names in os.walk(folder, followlinks=True):
        repeated = (real := os.path.realpath(root)) in seen
        seen.add(real)
        inside[:] = [] if repeated else sorted(filter(_shown, inside))
        for name in [] if repeated else sorted(filter(_shown, names)):
            (paths if Path(name).suffix.lower() in SUFFIXES else others).append(Path(root, name))
    if not paths:
        example = f", only files such as {others[0].name}" if others else ""
        raise InputError(
            f"{folder} has no images{example}. Pass one CSV or NumPy file, or for official files "
            f"name the set, such as mnist, and give this folder as {flag('data_dir')}."
        )
    if others:
        note(f"{folder}: skipping {len(others):,} files of other formats, such as {others[0]}.")
    loose = [path for path in paths if path.parent == folder]
    if loose and len(loose) < len(paths):
        raise InputError(f"{loose[0]} is in no class's folder. Move it into one, or away.")
    return paths, [] if loose else [path.relative_to(folder).parts[0] for path in paths]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            yield image
    except (OSError, ValueError, SyntaxError, Warning, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None


def _plain(image: Image.Image, colour: bool) -> Image.Image:
    """Upright, with 8 bits a channel, and on white where it was transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise InputError("its pixels are floats, which belong in an .npy file")
    if image.mode.startswith("I"):
        image = Image.fromarray(np.round(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if colour else "L")
