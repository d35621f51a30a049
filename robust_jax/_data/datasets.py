"""From what `--data` names to a data set."""

import difflib
from pathlib import Path

from . import arrays, official, pictures, table, tfds
from .dataset import Dataset
from .examples import Examples, assemble
from .sources import SOURCES

_FOREIGN = (".pkl", ".pickle", ".pt", ".pth", ".xls", ".xlsx", ".ods", ".parquet", ".h5", ".hdf5")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z")


def load_dataset(
    name: str,
    folder: Path | None = None,
    *,
    label: str | None = None,
    ignore: tuple[str, ...] = (),
    test: Path | None = None,
    size: int | None = None,
) -> Dataset:
    def refuse(what: str, **flags: object) -> None:
        for flag, value in flags.items():
            if value not in (None, ()):
                raise ValueError(f"--{flag.replace('_', '-')} is not for {what}. Leave it out.")

    folder = folder and folder.expanduser()
    if name in SOURCES:
        refuse(name, label=label, ignore=ignore, test_data=test, size=size)
        return official.load(name, folder)
    if name.startswith("tfds:"):
        refuse(name, ignore=ignore, test_data=test)
        return assemble(name, tfds.read(name.removeprefix("tfds:"), folder, label, size), size)

    paths = [path.expanduser() for path in (Path(name), test) if path]
    kinds = [_kind(path) for path in paths] if name.strip() else ["nothing"]
    if kinds[0] != kinds[-1] or not name.strip():
        raise ValueError("--data and any --test-data must name two tables, arrays or folders.")
    refuse("a path", data_dir=folder)
    parts: list[Examples]
    if kinds[0] == "folder":
        refuse("a folder of images", label=label, ignore=ignore)
        parts = pictures.read(paths, size)
    elif kinds[0] == "arrays":
        refuse("arrays", ignore=ignore)
        parts = [part for path in paths for part in arrays.read(path, label)]
    else:
        parts = [table.read(path, label, ignore) for path in paths]
    if len(parts) > 2:
        raise ValueError(f"{name} has a test set of its own. Leave out --test-data.")
    # A folder named like a built-in set must not inherit its settings.
    own = paths[0].resolve().name
    return assemble(f"./{own}" if own in SOURCES else own, parts, size)


def _kind(path: Path) -> str:
    if path.is_dir():
        return "folder"
    if not path.is_file():
        close = difflib.get_close_matches(str(path).lower(), SOURCES, 1)
        raise ValueError(
            f"There is no file or folder {path}. --data takes a path, tfds:NAME, or one of "
            f"{', '.join(SOURCES)}.{f' Did you mean {close[0]}?' if close else ''}"
        )
    suffix = path.suffix.lower()
    if suffix in _FOREIGN:
        raise ValueError(f"{path} is a {suffix} file, which is not read. Save it as CSV or .npz.")
    if suffix in _ARCHIVES or path.name.endswith(".tar.gz") or suffix in pictures.SUFFIXES:
        raise ValueError(f"{path} is an archive or one image. Pass a folder, or a table or array.")
    with path.open("rb") as file:
        is_array = suffix in (".npy", ".npz") or file.read(6) == arrays.MAGIC
    return "arrays" if is_array else "table"
