"""Users' labels, as class indices."""

import re
import unicodedata

import numpy as np

from .._messages import InputError, flag
from .limits import MOST_CLASSES

Label = int | str

_WHOLE = re.compile(r"[+-]?\d{1,18}(?:[.,]0*)?")
_MISSING = ("", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "?")


def is_missing(text: str) -> bool:
    return text.strip() in _MISSING


def as_label(text: str) -> Label:
    """ "3", "03" and "3.0" are one label, however a program chose to write it."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
    if _WHOLE.fullmatch(text):
        return int(re.split("[.,]", text)[0])
    if re.fullmatch(r"[+-]?\d\.\d+[eE]\+?\d{1,2}", text) and float(text).is_integer():
        return int(float(text))
    return text.lower() if text.lower() in ("true", "false") else text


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
    for own, (_, inverse) in zip(texts, found, strict=True):
        if missing := [i for i, text in enumerate(own) if is_missing(text)]:
            raise InputError(
                f"The label at index {np.isin(inverse, missing).argmax()} of {place} is missing. "
                "Fill it in, or drop that example."
            )
    meant = {text: as_label(text) for own in texts for text in own}
    if not all(isinstance(label, int) for label in meant.values()):
        meant = {text: str(label) for text, label in meant.items()}
    labels = sorted(set(meant.values()))
    _check(labels, sum(map(len, parts)), place)
    index = {label: i for i, label in enumerate(labels)}
    tables = (np.array([index[meant[text]] for text in own], np.int32) for own in texts)
    return [table[each[1]] for table, each in zip(tables, found, strict=True)], tuple(labels)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _check(labels: list[Label], count: int, place: str) -> None:
    if len(labels) < 2:
        raise InputError(
            f"Every label of {place} is {labels[0]!r}. Give two classes, or no labels."
        )
    fractions = all(re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", str(label)) for label in labels)
    measured = fractions and isinstance(labels[0], str) and len(labels) > 10
    if measured or len(labels) > min(MOST_CLASSES, max(count // 2, 10)):
        raise InputError(
            f"The {count:,} labels of {place} take {len(labels):,} values, such as {labels[1]!r}, "
            f"so they are not classes (at most {MOST_CLASSES:,}). Choose another "
            f"{flag('label')}, or group the values."
        )
    spellings: dict[str, Label] = {}
    for label in labels:
        # Single letters may well differ by case alone.
        plain = " ".join(str(label).casefold().rstrip(".").split())
        if len(plain) > 2 and (other := spellings.setdefault(plain, label)) != label:
            raise InputError(
                f"{place} has the labels {other!r} and {label!r}. Spell them alike if they are "
                "one class, or rename one."
            )
    if labels[0] == -1 and labels != [-1, 1]:
        raise InputError(
            f"{place} has the label -1, which often marks an unlabelled example. Drop those, or "
            "rename the class. Only two classes may be -1 and +1."
        )
