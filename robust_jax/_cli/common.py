"""Options and error handling that commands and experiments share."""

import dataclasses
import fractions
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NoReturn

import tyro

from .._checks import check_count
from .._data.datasets import Dataset, load_dataset


@dataclasses.dataclass(frozen=True)
class DataOptions:
    data: Literal["digits", "cifar10", "fashion-mnist", "mnist", "svhn", "usps"] = "digits"
    """The data set. The 8x8 digits are built in."""
    data_dir: Path | None = None
    """The folder of the official files. For fashion-mnist, Debian's is the default."""

    def load(self) -> Dataset:
        return load_dataset(self.data, self.data_dir)


@dataclasses.dataclass(frozen=True)
class TrainingDataOptions(DataOptions):
    validate: bool = False
    """Score on the last sixth of the training set, not the test set. Use it to choose settings."""

    def load(self) -> Dataset:
        data = super().load()
        return data.for_validation() if self.validate else data


def check_seed(seed: int) -> None:
    check_count("--seed", seed, least=0)
    if seed >= 2**32:
        raise ValueError(f"--seed must be below 2**32, not {seed}.")


def parse_number(flag: str, text: str) -> float:
    try:
        return float(fractions.Fraction(text.replace(" ", "")))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError(f"{flag} takes numbers such as 0.1 or 8/255, not {text!r}.") from None


def split_words(words: tuple[str, ...]) -> list[str]:
    """A flag's values, whether spaces or commas part them."""
    return re.findall(r"[^\s,]+", re.sub(r"\s*/\s*", "/", " ".join(words).lower()))


def parse_bounds(words: tuple[str, ...]) -> tuple[float, float] | None:
    parts = split_words(words)
    if parts == ["none"]:
        return None
    if len(parts) != 2:
        raise ValueError(f"--bounds takes two numbers, such as 0 1, or none, not {words}.")
    low, high = (parse_number("--bounds", part) for part in parts)
    if low > 0 or high < 1:
        raise ValueError(f"--bounds {low:g} {high:g} must include the pixels' range, [0, 1].")
    return low, high


def exit_code(work: Callable[[], None]) -> int:
    """0 for success, 2 for bad input, 1 for a run that failed and 130 for an interrupted one."""
    from .._training.loop import TrainingError

    try:
        work()
    except (ValueError, OSError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def run_module(options: type[Any]) -> NoReturn:
    """Runs an experiment, whose flags are the fields of the dataclass `options`."""
    raise SystemExit(exit_code(tyro.cli(options, config=(tyro.conf.FlagCreatePairsOff,)).run))
