"""The frame of every command and experiment: a folder that is claimed, resumed and written."""

import contextlib
import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from ..._core.messages import Bar, InputError, TrainingError, note
from ..._reports import tables
from ..._reports.figures import drawable, image_grid, save_figure, shorten, viewable
from ..._store import claims, files, hosts
from ..._store.claims import RESULTS, environment
from ..._store.files import plain, remove, write_bytes, write_json

if TYPE_CHECKING:
    from ...recipes import Recipe

_FORMATS = (".png", ".pdf", ".svg")


class Run:
    """A claimed folder, from `open_run`. Every write is atomic, and only the first host's counts.

    Attributes:
        folder: Its path. Checkpoints and saved models can go in folders below it.
        settings: What the run is claimed with.
        recipe: The recipe to go on with, if `open_run` had one.
        results: Whatever is put in this dictionary goes into `results.json` when the `with` block
            ends without an error. Arrays become lists, result types dictionaries, and NaN null.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], resumed: bool) -> None:
        self.folder, self.settings = folder, settings
        self.recipe: Any = None
        self.results: dict[str, Any] = {}
        self._record = {"settings": settings, **environment()}
        self._started = None if resumed else time.perf_counter()
        self._bars, self._tables = contextlib.ExitStack(), 0

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """What `work()` gives, as JSON holds it. It is kept, so a repeated run does not redo it."""
        return files.once(self.folder, name, work)

    def measure(
        self,
        model: Any,
        *names: str,
        seed: int = 0,
        recipe: "Recipe | None" = None,
        teacher: Any = None,
        label: str = "model",
    ) -> dict[str, Any]:
        """Measures a model on the recipe's test examples, as `robust-jax train` would.

        Args:
            model: From `load`, or anything else with `encode` and `logits`.
            *names: Some of "accuracy", "certificates", "ceiling", "retained" and "critics". By
                default all.
            seed: As that command's --seed.
            recipe: Gives the data, the ball and the budgets. By default the run's.
            teacher: As for `vulnerability`.
            label: For the progress bar.

        Returns:
            The entries of an audit's `results.json` for one radius, such as "model" with the
            accuracy, and "information".
        """
        from ..._measures.survey import measure_model

        if (recipe := recipe or self.recipe) is None:
            raise InputError("measure needs a recipe. Give one to it, or to open_run.")
        with self.progress(label) as bar:
            settings = recipe.settings | {"seed": seed}
            return measure_model(label, model, names, recipe.data, settings, teacher, bar)

    def progress(self, label: str) -> Bar:
        """A bar on stderr, to pass as `progress=`. It closes itself, or at the end of a `with`."""
        return self._bars.enter_context(hosts.bar(label))

    def figure(self, name: str, figure: Figure) -> None:
        """Saves a Matplotlib figure: as PNG, unless `name` ends in .pdf or .svg."""
        save_figure(figure, self._path(name if name.endswith(_FORMATS) else f"{name}.png"))

    def images(
        self,
        name: str,
        grid: Any,
        *,
        rows: Sequence[object] | None = None,
        columns: Sequence[object] | None = None,
        title: str = "",
    ) -> None:
        """Saves a figure of images in [0, 1], of shape (rows, columns, height, width, channels).

        Args:
            name: As for `figure`.
            grid: The images. Any channels but three are averaged to grey.
            rows: A label for each row.
            columns: A label for each column.
            title: For the whole.
        """
        grid = np.asarray(grid, float)
        labels = [
            [""] * count if given is None else [*map(str, given)]
            for given, count in zip((rows, columns), grid.shape, strict=False)
        ]
        if grid.ndim != 5 or grid.shape[:2] != tuple(map(len, labels)):
            raise InputError(
                f"grid has shape {grid.shape}. It needs (rows, columns, height, width, channels), "
                "and one label for each row and column."
            )
        shown = [text if "\n" in text else shorten(text, 30) for text in drawable(labels[0])]
        self.figure(name, image_grid(list(viewable(grid, 0, 1)), shown, drawable(labels[1]), title))

    def table(
        self,
        rows: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        text_columns: int = 0,
        name: str | None = None,
    ) -> None:
        """Prints a table, and saves it as NAME.csv and NAME.tex, which needs LaTeX's booktabs.

        Args:
            rows: The header and then the rows, or a dictionary for each row. Floats get four
                digits, so pass text for any other form.
            text_columns: How many of the first columns to align left.
            name: By default table-1, table-2 and so on.
        """
        cells: list[Any] = [*rows]
        if cells and isinstance(cells[0], Mapping):
            header = [*dict.fromkeys(key for row in cells for key in row)]
            cells = [header, *([row.get(key) for key in header] for row in cells)]
        table = [[*map(_cell, row)] for row in cells]
        if len({*map(len, table)}) != 1:
            raise InputError("A table needs a header, and as many cells in each row as that has.")
        self._tables += 1
        name = name or f"table-{self._tables}"
        write_bytes(self._path(f"{name}.csv"), tables.as_csv(table).encode())
        write_bytes(self._path(f"{name}.tex"), tables.as_latex(table, text_columns).encode())
        print(tables.as_text(table, text_columns), flush=True)

    def _path(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{name} is not inside the run's folder. Give a plain name.")
        return self.folder / name


def _cell(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return f"{value:z.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else str(value)


@contextlib.contextmanager
def open_run(
    folder: str | os.PathLike[str], settings: Mapping[str, Any], *, recipe: "Recipe | None" = None
) -> Iterator[Run]:
    """Claims a folder for a `with` block, and writes `results.json` when that ends.

    The same settings resume the folder. Other settings, a folder of other files, and a folder that
    another process is working in are refused with an `InputError`.

    Args:
        folder: It is made if need be.
        settings: Whatever makes this run differ from another, as values that JSON can hold. An
            entry named "command" says what wrote the folder.
        recipe: Its settings join these. Use `run.recipe` from then on: if a default has changed
            since the folder was begun, that has the stored value.

    Examples:
        >>> with rj.open_run("runs/squares", {"count": 2}) as run:
        ...     squares = [run.once(f"square-{n}", lambda: n * n) for n in (2, 3)]
        ...     run.results["squares"] = squares
        ...     run.table([["n", "square"], *zip((2, 3), squares)], text_columns=1, name="squares")
          n      square
          2           4
          3           9
    """
    path = Path(folder).expanduser()
    extra: dict[str, Any] = {}
    settings = {"command": "script", **settings}
    if recipe is not None:
        recipe, extra = resumed(path, recipe, settings)
        settings = {**recipe.settings, **settings}
    with claimed(path, settings, **extra) as run:
        run.recipe = recipe
        yield run
        if taken := run.results.keys() & {*run._record, "format_version"}:
            note(f"results.json has a {min(taken)!r} of its own, so yours is under 'results'.")
            run.results = {"results": run.results}
        write_json(path / RESULTS, {**run.results, **run._record})


@contextlib.contextmanager
def claimed(folder: Path, settings: dict[str, Any], **extra: Any) -> Iterator[Run]:
    """`extra` goes into run.json alone, where it cannot keep an older folder from resuming."""
    run = Run(folder, settings, resumed=claims.begun(folder) is not None)
    with claims.occupy(folder, {**run._record, **extra}), run._bars:
        yield run


def resumed(
    folder: Path, recipe: "Recipe", settings: dict[str, Any]
) -> tuple["Recipe", dict[str, Any]]:
    """The recipe with a begun run's values for its defaults, and what run.json says of it."""
    defaults = {name: recipe.settings[name] for name in sorted(recipe.defaults - settings.keys())}
    chosen = {n: v for n, v in (recipe.settings | settings).items() if n not in defaults}
    before, data = claims.begun(folder), recipe.data
    # The earliest folders do not name their recipe, and had only a named set's own.
    own = recipe.name if recipe.name == (data.source or {}).get("data", data.name) else None
    same = before and not claims.changes(before, {"settings": chosen})
    if before and same and before.get("recipe", own) == recipe.name:
        stored = with_stored(folder, claims.command(settings), defaults)
        recipe = dataclasses.replace(recipe, settings=recipe.settings | stored)
    return recipe, {"recipe": recipe.name, "defaults": [*defaults]}


def with_stored(folder: Path, command: str, defaults: dict[str, Any]) -> dict[str, Any]:
    """These defaults, or their values when the folder was begun.

    A default of None is stored as the data resolved it, so that a difference is no news.
    """
    stored = claims.stored_defaults(folder, command, defaults)
    changed = {name: value for name, value in stored.items() if value != plain(defaults[name])}
    if told := [f"{name} {value}" for name, value in changed.items() if defaults[name] is not None]:
        note(f"{folder} was begun with {', '.join(told)}, and goes on so.")
    return defaults | changed


def concluded(
    run: Run, caveats: Sequence[str], measure: Callable[[], dict[str, Any]], *keys: str
) -> dict[str, Any]:
    """A command's results.json, which is measured once and never rewritten."""
    if not (run.folder / RESULTS).is_file():
        measured = measure() | {"caveats": caveats}
        seconds = run._started and round(time.perf_counter() - run._started, 1)
        write_json(run.folder / RESULTS, {**measured, **run._record, "seconds": seconds})
    remove(run.folder, files.PARTS)
    return claims.read(run.folder / RESULTS, *keys)


def folder_for(out: Path | None, *words: object) -> Path:
    """The folder that was asked for, or one under runs/ that is named for the words."""
    return (out or Path("runs", "-".join(map(slug, words)))).expanduser()


def slug(name: object) -> str:
    stem = re.sub(r"\.(csv|tsv|txt|npy|npz|py)(\.gz)?\b", "", str(name), flags=re.IGNORECASE)
    return re.sub(r"[^\w-]+", "-", stem).strip("-")[:60] or "data"


def stopped(run: Run, error: TrainingError, checkpoints: str) -> TrainingError:
    """The error, naming the last of these checkpoints if training diverged."""
    if error.encode:  # A collapse is of no use, and would keep other settings out.
        remove(run.folder, checkpoints)
        return error
    kept = max(run.folder.glob(checkpoints), key=lambda p: p.stat().st_mtime, default=None)
    return TrainingError(f"{error} The last good checkpoint is {kept}.") if kept else error
