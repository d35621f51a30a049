"""Options and error handling that commands and experiments share."""

import contextlib
import dataclasses
import fractions
import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import jax
import tyro

from .._checks import check_count, check_number
from .._data.dataset import Dataset, Label
from .._data.datasets import load_dataset
from .._data.download import cache_folder
from .._data.labels import as_label
from .._data.sources import SOURCES
from .._runs import hosts, threat

_LEAST_TRAIN, _LEAST_TEST = 32, 8
_MAX_RADII = 100


def named(metavar: str) -> Any:
    return tyro.conf.arg(metavar=metavar)


@dataclasses.dataclass(frozen=True)
class DataOptions:
    data: Annotated[str, named("NAME|PATH")] = "digits"
    """digits (built in), mnist, fashion-mnist, cifar10, svhn, usps, tfds:NAME, or the path of a
    CSV, .npy or .npz file or of a folder of images."""
    data_dir: Path | None = None
    """The folder of a named data set's files. Missing ones are downloaded."""
    label: Annotated[str | None, named("NAME")] = None
    """The labels: a CSV column, an .npz key, a tfds feature or an .npy file."""
    ignore: Annotated[tuple[str, ...], named("[NAME ...]")] = ()
    """CSV columns to leave out."""
    test_data: Path | None = None
    """A test set of the same kind as --data. Without one, a fifth of your data is held out."""
    size: int | None = None
    """Crop your images to a square and resize them to this side."""

    def load(self) -> Dataset:
        if self.size is not None:
            check_count("--size", self.size)
        options = {"label": self.label, "ignore": self.ignore, "size": self.size}
        return load_dataset(self.data, self.data_dir, test=self.test_data, **options)  # type: ignore[arg-type]

    def source(self) -> dict[str, Any]:
        """These flags in a form that still finds the data from another folder."""
        found = {field.name: getattr(self, field.name) for field in dataclasses.fields(DataOptions)}
        for name, value in found.items():
            is_label_file = name == "label" and str(value).endswith(".npy")
            is_path = name == "data" and value not in SOURCES and value[:5] != "tfds:"
            if isinstance(value, Path) or is_label_file or is_path:
                found[name] = str(Path(value).expanduser().absolute())
        return found


@dataclasses.dataclass(frozen=True)
class TrainingDataOptions(DataOptions):
    validate: bool = False
    """Score on the last sixth of the training set, not the test set. Use it to choose settings."""

    def load(self) -> Dataset:
        data = super().load()
        data = data.for_validation() if self.validate else data
        if len(data.x_train) < _LEAST_TRAIN or len(data.x_test) < _LEAST_TEST:
            raise ValueError(
                f"{data.name} leaves {len(data.x_train)} examples to train on and "
                f"{len(data.x_test)} to score. Give more: {_LEAST_TRAIN} and {_LEAST_TEST} are "
                "the least."
            )
        if data.labels and data.y_train.min() == data.y_train.max():
            raise ValueError(f"The training examples of {data.name} have one class. Give two.")
        return data


def check_seed(seed: int) -> None:
    check_count("--seed", seed, least=0)
    if seed >= 2**32:
        raise ValueError(f"--seed must be below 2**32, not {seed}.")


def given_counts(options: object, *names: str) -> dict[str, Any]:
    """Those of these flags that were given, checked."""
    found = {name: value for name in names if (value := getattr(options, name)) is not None}
    for name, value in found.items():
        check_count(f"--{name.replace('_', '-')}", value)
    return found


def parse_number(flag: str, text: str) -> float:
    try:
        return float(fractions.Fraction(text.replace(" ", "")))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError(f"{flag} takes numbers such as 0.1 or 8/255, not {text!r}.") from None


def split_words(words: tuple[str, ...]) -> list[str]:
    """A flag's values, whether spaces or commas part them."""
    return re.findall(r"[^\s,]+", re.sub(r"\s*/\s*", "/", " ".join(words).lower()))


def parse_radii(given: str | tuple[str, ...] | None) -> threat.Radii | None:
    """A string is one radius."""
    if given is None:
        return None
    if any(re.search(r"(?<![\d./])0,\d+(?![\d./,])", word) for word in [*given, str(given)]):
        raise ValueError("--radius takes a decimal point, as in 0.1. Part several with spaces.")
    words = [given.strip().lower()] if isinstance(given, str) else split_words(given)
    sd = [word.endswith("sd") for word in words if word != "0"]
    numbers = (parse_number("--radius", word.removesuffix("sd")) for word in words)
    radii = sorted({check_number("--radius", number) for number in numbers})
    if not 1 <= len(radii) <= _MAX_RADII:
        raise ValueError(f"--radius takes from 1 to {_MAX_RADII} radii, not {len(radii)}.")
    if any(sd) and not all(sd):
        raise ValueError("--radius mixes standard deviations with other units. Put sd after each.")
    return threat.Radii(tuple(radii), any(sd))


def parse_bounds(words: tuple[str, ...] | None, data: Dataset) -> threat.Bounds:
    if words is None:
        return threat.usual_bounds(data)
    parts = split_words(words)
    if parts == ["none"]:
        return None
    if len(parts) != 2:
        raise ValueError(f"--bounds takes two numbers, such as 0 1, or none, not {words}.")
    low, high = (parse_number("--bounds", part) for part in parts)
    return threat.check_bounds((low, high), data)


def parse_classes(words: tuple[str, ...], data: Dataset) -> set[Label] | None:
    if [word.lower() for word in words] == ["all"]:
        return None
    known = {str(label): label for label in data.labels}
    # A word that is no label may be several with commas between.
    parts = [p for word in words for p in ([word] if word in known else word.split(",")) if p]
    chosen = {known.get(str(as_label(part)), part) for part in parts}
    if len(chosen) < 2:
        raise ValueError(
            f"--classes takes two or more different labels, such as 3 7, or all, "
            f"not {' '.join(words)!r}."
        )
    return chosen


def slug(name: object) -> str:
    """Part of a default folder's name."""
    stem = re.sub(r"\.(csv|tsv|txt|npy|npz|py)(\.gz)?\b", "", str(name), flags=re.IGNORECASE)
    return re.sub(r"[^\w-]+", "-", stem).strip("-")[:60] or "data"


def _keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has set it up or it cannot be written."""
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError, RuntimeError):  # The latter: there is no home folder.
        folder = cache_folder("compiled")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            least = os.environ.get("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", 0.1)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least))


def exit_code(work: Callable[[], None]) -> int:
    """0 for success, 2 for bad input, 1 for a run that failed and 130 for an interrupted one."""
    from .._training.loop import TrainingError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may lack ± or a label's letters.
    try:
        _keep_compiled_programs()
        hosts.join()
        with contextlib.redirect_stdout(sys.stdout if hosts.is_first() else io.StringIO()):
            work()
    except (ValueError, OSError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0


def run_module(options: type[Any]) -> NoReturn:
    """Runs an experiment, whose flags are the fields of the dataclass `options`."""
    spec = sys.modules["__main__"].__spec__
    program = f"python -m {spec.name}" if spec else None
    command = tyro.cli(options, prog=program, config=(tyro.conf.FlagCreatePairsOff,))
    raise SystemExit(exit_code(command.run))
