"""Finding the splits, the classes and the image files in a folder."""

import os
import re
from pathlib import Path

from ..._core.messages import InputError, flag, note

SUFFIXES: tuple[str, ...] = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
)
SUFFIXES += (".ppm", ".pgm")
_UNREAD = ".heic", ".heif", ".jp2", ".jxl", ".dcm", ".exr", ".tga"

_TRAINS = ("train", "training")
_TESTS = ("test", "testing", "val", "valid", "validation", "dev", "eval")
_CLUTTER = (
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "@recycle",
    "#recycle",
    "$recycle.bin",
    "__pycache__",
)


def _shown(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _inside(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and _shown(p.name))


def _has_images(folder: Path) -> bool:
    return any(_shown(p.name) and p.suffix.lower() in SUFFIXES for p in folder.iterdir())


def has_any(folder: Path) -> bool:
    """Whether there is an image anywhere below it."""
    return any(path.suffix.lower() in SUFFIXES for path in folder.rglob("*"))


def splits(folder: Path) -> list[Path]:
    """The training folder, and the test folder if there is one."""
    inside = _inside(folder)

    def named(words: tuple[str, ...]) -> list[Path]:
        found = (p for w in words for p in inside if w in _words(p))
        return [*dict.fromkeys(found)]

    trains, tests = named(_TRAINS), named(_TESTS)
    trains = [p for p in trains if p not in tests]
    plain = all(p.name.lower() in (*_TRAINS, *_TESTS) for p in inside)
    # Folders that hold the images themselves are classes, such as bullet_train and test_tube,
    # unless nothing but a split's own name is there.
    if trains and (
        plain or (not any(map(_has_images, trains)) and _only_splits(inside, trains, tests))
    ):
        return _of_splits(folder, inside, trains, tests)
    if trains and tests and len(inside) == 2 and _stem(trains[0]) == _stem(tests[0]):
        return [trains[0], tests[0]]
    if len(inside) == 1 and not _has_images(folder):
        return splits(inside[0])  # Unpacking an archive often leaves such a wrapper.
    below = {frozenset(p.name for p in _inside(each)) for each in inside}
    if len(inside) > 1 and len(below) == 1 and len(shared := sorted(below.pop())) > 1:
        raise InputError(
            f"Every folder in {folder} holds {', '.join(shared[:5])}, so it is unclear which level "
            f"has the classes. Pass one folder of classes, and another as {flag('test_data')}."
        )
    return [folder]


def _stem(folder: Path) -> set[str]:
    return _words(folder) - {*_TRAINS, *_TESTS}


def _words(folder: Path) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    return {*re.split(r"[\W_\d]+|set\b|data\b", spaced)}


def _only_splits(inside: list[Path], trains: list[Path], tests: list[Path]) -> bool:
    """Classes with a folder each, as in bullet_train/images, are no splits."""
    return len(inside) == len(trains) or bool(tests and len(_inside(_unwrapped(trains[0]))) > 1)


def _unwrapped(folder: Path) -> Path:
    inside = _inside(folder)
    return _unwrapped(inside[0]) if len(inside) == 1 and not _has_images(folder) else folder


def _of_splits(
    folder: Path, inside: list[Path], trains: list[Path], tests: list[Path]
) -> list[Path]:
    if len(trains) > 1:
        raise InputError(
            f"{folder} has several training folders: {', '.join(p.name for p in trains)}. Merge "
            f"them, or pass one, with its test folder as {flag('test_data')}."
        )
    classes, chosen = {p.name for p in _inside(_unwrapped(trains[0]))}, [trains[0]]
    for test in tests:
        if len(classes) > 1 and not _inside(own := _unwrapped(test)) and own.name not in classes:
            note(f"{own} has no labels, since it has no folder for each class.")
        elif len(chosen) == 1:
            chosen.append(test)
    if left := [p.name for p in inside if p not in chosen]:
        note(f"{folder}: using {' and '.join(p.name for p in chosen)}, and not {', '.join(left)}.")
    return [
        p if len(classes) > 1 and {c.name for c in _inside(p)} & classes else _unwrapped(p)
        for p in chosen
    ]


def images(folder: Path) -> list[Path]:
    """Every image file below it, in order."""
    paths: list[Path] = []
    others: list[Path] = []
    seen = set()
    for root, inside, names in os.walk(folder, followlinks=True):
        repeated = (real := os.path.realpath(root)) in seen
        seen.add(real)
        if repeated or (Path(root) == folder and (hidden := [n for n in inside if not _shown(n)])):
            note(
                f"Skipping {root}, a second link."
                if repeated
                else f"{folder}: skipping {', '.join(hidden)}."
            )
        inside[:] = [] if repeated else sorted(filter(_shown, inside))
        for name in [] if repeated else sorted(filter(_shown, names)):
            (paths if Path(name).suffix.lower() in SUFFIXES else others).append(Path(root, name))
    if not paths:
        example = f", only files such as {others[0].name}" if others else ""
        raise InputError(
            f"{folder} has no images{example}. Pass one CSV or NumPy file, or for official files "
            f"name the set, such as mnist, and give this folder as {flag('data_dir')}."
        )
    read = {path.with_suffix("") for path in paths}
    if lost := [p for p in others if p.suffix.lower() in _UNREAD and p.with_suffix("") not in read]:
        raise InputError(
            f"{folder} has {len(lost):,} images in a format that is not read, such as {lost[0]}. "
            "Convert them to PNG or JPEG, or move them away."
        )
    if others:
        note(f"{folder}: skipping {len(others):,} files of other formats, such as {others[0]}.")
    return paths


def labelled(folder: Path) -> tuple[list[Path], list[str]]:
    """The image files, and the name of the class folder that each is under."""
    paths = images(folder)
    loose = [path for path in paths if path.parent == folder]
    if loose and len(loose) < len(paths):
        raise InputError(f"{loose[0]} is in no class's folder. Move it into one, or away.")
    labels = [] if loose else [path.relative_to(folder).parts[0] for path in paths]
    if labels and (empty := {p.name for p in _inside(folder)} - {*labels}):
        note(
            f"{folder}: no images were read in {', '.join(sorted(empty))}, so those are no classes."
        )
    return paths, labels
