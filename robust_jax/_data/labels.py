"""Users' labels, as class indices."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.messages import InputError, flag
from .limits import MOST_CLASSES

Label = int | str

_WHOLE = re.compile(r"[+-]?\d{1,18}(?:\.0*|,0{0,2})?", re.ASCII)
_MISSING = ("nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "?")


def is_missing(text: str, words: tuple[str, ...] | None = None) -> bool:
    return not text.strip() or text.strip() in (_MISSING if words is None else words)


def as_label(text: str) -> Label:
    """What a label means, however a program chose to write it: 3 for "3", "03" and "3.0"."""
    text = _spelled(text)
    if _WHOLE.fullmatch(text):
        return int(re.split("[.,]", text)[0])
    if re.fullmatch(r"[+-]?\d\.\d+[eE]\+?\d{1,2}", text) and float(text).is_integer():
        return int(float(text))
    return text.lower() if text.lower() in ("true", "false") else text


def _spelled(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().replace("\u2212", "-")


def place_of(label: Label, known: Sequence[Label]) -> int | None:
    """Where the label is among others, as it is written or else as it was meant."""
    forms: Any = str, lambda each: as_label(unicodedata.normalize("NFKC", str(each)))
    for form in forms:
        if len(found := [i for i, each in enumerate(known) if form(each) == form(label)]) == 1:
            return found[0]
    return None


def check_present(labels: np.ndarray, place: str) -> None:
    values, index = np.unique(labels, return_inverse=True)
    if missing := [i for i, value in enumerate(values) if is_missing(_text(value), ("nan",))]:
        raise InputError(
            f"The label at index {np.isin(index, missing).argmax()} of {place} is missing. "
            "Fill it in, or drop that example."
        )


def flatten(labels: np.ndarray, count: int, place: str) -> np.ndarray:
    """One label for each example, from a vector, a column or one-hot rows."""
    if labels.ndim == 0 or len(labels) != count:
        raise InputError(
            f"{place} has {count:,} examples along its first axis but labels of shape "
            f"{labels.shape}. Give each example one label."
        )
    if labels.size == count:
        return labels.reshape(count)
    numbers = labels.ndim == 2 and labels.dtype.kind in "biuf"
    if numbers and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return labels.argmax(axis=1)
    raise InputError(
        f"The labels of {place} have shape {labels.shape} and are not one-hot. Give each example "
        "one label."
    )


def number(parts: list[np.ndarray], place: str) -> tuple[list[np.ndarray], tuple[Label, ...]]:
    """Each part's class indices, and the labels that they count through in sorted order."""
    found = [np.unique(part, return_inverse=True) for part in parts]
    texts = [[_text(value) for value in values] for values, _ in found]
    meant = _meanings(texts)
    whole = all(isinstance(as_label(str(label)), int) for label in meant.values())
    labels = sorted({*meant.values()}, key=lambda c: (as_label(str(c)) if whole else 0, str(c)))
    _check(labels, sum(map(len, parts)), place)
    index = {label: i for i, label in enumerate(labels)}
    tables = (np.array([index[meant[text]] for text in own], np.int32) for own in texts)
    return [table[each[1]] for table, each in zip(tables, found, strict=True)], tuple(labels)


def _meanings(texts: list[list[str]]) -> dict[str, Label]:
    """Two files may spell a label differently. In one file, only 3 and 3.0 are the same."""
    meant = {text: as_label(text) for own in texts for text in own}

    def merges(own: list[str]) -> bool:
        spellings = {re.sub(r"[.,]0$", "", _spelled(t)) for t in own if isinstance(meant[t], int)}
        return len(spellings) > len({meant[t] for t in own if isinstance(meant[t], int)})

    if any(map(merges, texts)):
        return {text: _spelled(text) for text in meant}
    # A code such as 007 is to come back as it went in.
    padded = {meant[t]: _spelled(t) for t in texts[0] if re.fullmatch(r"0\d+", _spelled(t))}
    if padded or not all(isinstance(label, int) for label in meant.values()):
        return {text: padded.get(label, str(label)) for text, label in meant.items()}
    return meant


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _check(labels: list[Label], count: int, place: str) -> None:
    if len(labels) < 2:
        raise InputError(
            f"Every label of {place} is {labels[0]!r}. Give two classes, or no labels."
        )
    fractions = all(re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", str(label)) for label in labels)
    worded = any(isinstance(as_label(str(c)), str) for c in labels)
    measured = fractions and worded and len(labels) > 10
    if measured or len(labels) > min(MOST_CLASSES, max(count // 2, 10)):
        raise InputError(
            f"The {count:,} labels of {place} take {len(labels):,} values, such as {labels[1]!r}, "
            f"so they are not classes (at most {MOST_CLASSES:,}). Choose another "
            f"{flag('label')}, or group the values."
        )
    spellings: dict[str, Label] = {}
    for label in labels:
        # Single letters may well differ by case alone.
        plain = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".").split())
        comparable = len(plain) > 2 and not fractions
        if comparable and (other := spellings.setdefault(plain, label)) != label:
            raise InputError(
                f"{place} has the labels {other!r} and {label!r}. Spell them alike if they are "
                "one class, or rename one."
            )
