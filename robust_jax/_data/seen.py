"""What a model was trained on, so that no command scores it on the same examples.

Only hashes are kept. Besides each example's own, three are of its rounded projections, each on
two thirds of the features. Those outlast a file's being saved with fewer digits, or a new column.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.messages import InputError, flag, note
from .._core.pixels import Pixels
from .._store.files import read_arrays, write_arrays
from .dataset import Dataset
from .holdout import marks

FILE = "seen.npz"

_VIEWS, _PROJECTIONS, _MOST_FEATURES = 3, 12, 4096
_STEP = 0.5  # In standard deviations.
_BLOCK = 2**22
_LEAST_TESTS = 8
_BY_CHANCE = 0.05  # If more test rows than this equal a training row, values do not name a row.
_EXCESS = 0.1  # So many more near-copies than chance explains are refused.


@dataclasses.dataclass(frozen=True, repr=False)
class Seen:
    """Bytes, so that a result that holds one can still be hashed and compared.

    Attributes:
        trained: A mark for each training example.
        near: Its rough marks.
        units: What those divide each feature by.
        held: A mark for each test example, if the test set is known.
    """

    trained: bytes
    near: bytes
    units: bytes
    held: bytes = b""

    @classmethod
    def of(cls, x: Any) -> "Seen":
        some = _features(x[:: -(-len(x) // 256)])
        spread = some.std(axis=0) if x.ndim == 2 else np.full(some.shape[1], some.std())
        units = np.where(spread > 0, spread, 1).astype("<f8")
        return cls(_marks(x).tobytes(), _near(x, units).tobytes(), units.tobytes())

    @classmethod
    def of_data(cls, data: Dataset) -> "Seen":
        tests = data._changing_tests()._all_tests
        return dataclasses.replace(cls.of(data.x_train), held=_marks(tests).tobytes())


def _array(stored: bytes) -> np.ndarray:
    return np.frombuffer(stored, "<u8")


def _blocks(x: Any) -> Iterable[np.ndarray]:
    size = max(_BLOCK // (x.size // len(x)), 1)
    return (np.asarray(x[i : i + size], np.float32) for i in range(0, len(x), size))


def _marks(x: Any) -> np.ndarray:
    return np.concatenate([*map(marks, _blocks(x))])


def _features(x: Any) -> np.ndarray:
    rows = np.asarray(x).reshape(len(x), -1)
    return rows[:, :: -(-rows.shape[1] // _MOST_FEATURES)].astype(np.float64)


def _near(x: Any, units: np.ndarray) -> np.ndarray:
    """Shape (n, views)."""
    random = np.random.RandomState(0)  # NumPy promises never to change this stream.
    weights = random.normal(size=(len(units), _VIEWS, _PROJECTIONS))
    if len(units) > 1:
        weights[np.arange(len(units)), np.arange(len(units)) % _VIEWS] = 0
    weights /= np.linalg.norm(weights, axis=0, keepdims=True) * units[:, None, None] * _STEP
    offsets = random.uniform(size=_PROJECTIONS)
    mixing = random.randint(2**62, size=_PROJECTIONS, dtype=np.int64)
    cells = (np.floor(np.tensordot(_features(b), weights, 1) + offsets) for b in _blocks(x))
    return np.concatenate([each.astype(np.int64) @ mixing for each in cells]).astype("<u8")


def write(folder: Path, records: Iterable[Seen]) -> None:
    each = (vars(record).items() for record in dict.fromkeys(records))
    arrays = [{name: np.frombuffer(stored, np.uint8) for name, stored in own} for own in each]
    write_arrays(folder / FILE, {str(k): own for k, own in enumerate(arrays)})


def read(folder: Path) -> tuple[Seen, ...]:
    """None at all for a folder of an earlier release."""
    stored = read_arrays(folder / FILE).values() if (folder / FILE).is_file() else ()
    return tuple(Seen(**{name: array.tobytes() for name, array in own.items()}) for own in stored)


def unseen(
    data: Dataset, records: Sequence[Seen], whose: str, validate: bool, own_file: bool
) -> Dataset:
    """The data to score on, with no example that any of the records was trained on.

    `own_file` says that it comes from where the training data did.
    """
    tests = _marks(data.x_test)
    # In a run's own test set, a row that equals a training row does so by chance or by protocol.
    changed = [r for r in records if data._copies or not np.array_equal(tests, _array(r.held))]
    by_chance = [r for r in records if data.is_table and not data._copies and _coincide(r)]
    telling = [r for r in (records if validate else changed) if r not in by_chance]
    trained = _joined(r.trained for r in telling)
    if data.joined and changed:
        every = np.concatenate([_marks(data.x_train), tests])
        known = np.isin(every, _joined(r.trained + r.held for r in changed)).any()
        if {*changed} & {*by_chance} or (own_file and not known):
            raise InputError(
                f"{data.name} has changed so that the examples that {whose} was trained on cannot "
                f"be told. Restore it, or give new examples as {flag('test_data')}."
            )
        if np.isin(tests, trained).any():
            data = _split_again(data, every, trained, [_array(r.held) for r in changed], whose)
    if validate:
        data = data.for_validation()
        if any(len(_array(record.trained)) > len(data.x_train) for record in by_chance):
            raise _all_seen(whose, validate)
    data = _without(data, trained, whose, validate)
    for record in records if validate else changed:
        _refuse_near_copies(data, record, whose)
    return data


def _all_seen(whose: str, validate: bool) -> InputError:
    fix = f"Give new ones as {flag('test_data')}."
    if validate:
        fix = f"Leave {flag('validate')} out, or train with it too."
    return InputError(f"{whose} was trained on the examples that it would be scored on. {fix}")


def _without(data: Dataset, trained: np.ndarray, whose: str, validate: bool) -> Dataset:
    new = np.flatnonzero(~np.isin(_marks(data.x_test), trained))
    if not (count := len(data.x_test) - len(new)):
        return data
    if len(new) < _LEAST_TESTS:
        raise _all_seen(whose, validate)
    x, rows = _taken([data.x_test], new), data.rows and (data.rows[0], data.rows[1][new])
    data = dataclasses.replace(data, x_test=x, y_test=data.y_test[new], rows=rows)
    return _told(data, f"{count:,} test examples were left out, since {whose} was trained on them.")


def _joined(stored: Iterable[bytes]) -> np.ndarray:
    return _array(b"".join(stored))


def _coincide(record: Seen) -> bool:
    equal = np.isin(_array(record.held), _array(record.trained))
    return bool(equal.sum() > _BY_CHANCE * len(equal))


def _told(data: Dataset, caveat: str) -> Dataset:
    note(caveat)
    return dataclasses.replace(data, caveats=(*data.caveats, caveat))


def _taken(sets: list[Any], index: np.ndarray) -> Any:
    """Some examples of the sets, one after the other. Sets of `Pixels` share their bytes."""
    if isinstance(sets[0], Pixels):
        return dataclasses.replace(sets[0], rows=np.concatenate([s.rows for s in sets])[index])
    return np.concatenate(sets)[index]


def _split_again(
    data: Dataset, every: np.ndarray, trained: np.ndarray, held: list[np.ndarray], whose: str
) -> Dataset:
    """Goes back to the run's own test set, if most of it is there.

    Any other example may be a training example that was edited, so none of those joins it.
    """
    new, found = ~np.isin(every, trained), np.zeros(len(every), bool)
    for own in (own for own in held if 2 * np.isin(own, every).sum() > len(own)):
        found, order = np.isin(every, own) & (found if found.any() else new), own
    if found.sum() < _LEAST_TESTS:
        return data
    test, rest, places = np.flatnonzero(found), np.flatnonzero(~found), np.argsort(order)
    ranks = places[np.searchsorted(order, every[test], sorter=places)]
    test = test[np.argsort(ranks, kind="stable")]
    rest = rest[np.argsort(new[rest], kind="stable")]  # Validation takes the last.
    y, rows = np.concatenate([data.y_train, data.y_test]), np.concatenate(data.rows or ())
    x_train, x_test = (_taken([data.x_train, data.x_test], index) for index in (rest, test))
    data = dataclasses.replace(
        data,
        x_train=x_train,
        y_train=y[rest],
        x_test=x_test,
        y_test=y[test],
        rows=(rows[rest], rows[test]),
        _cut=None,
    )
    return _told(
        data,
        f"{data.name} is not split as when {whose} was trained, so {len(test):,} examples of "
        "that run's own test set are scored.",
    )


def _refuse_near_copies(data: Dataset, record: Seen, whose: str) -> None:
    """Chance is how often a training example shares a rough mark with another."""
    tests = _marks(data.x_test)
    units, unknown = np.frombuffer(record.units, "<f8"), ~np.isin(tests, _array(record.held))
    if not unknown.any() or len(units) != _features(data.x_test[:1]).size:
        return
    trained, first = np.unique(_array(record.trained), return_index=True)
    theirs, ours = _array(record.near).reshape(-1, _VIEWS), _near(data.x_test, units)[unknown]
    theirs = theirs if _coincide(record) else theirs[first]
    views = zip(ours.T, theirs.T, strict=True)
    for own, other in (
        *views,
        (tests[unknown], _array(record.trained) if _coincide(record) else trained),
    ):
        counts = np.unique_counts(other).counts
        chance, share = counts[counts > 1].sum() / len(other), np.isin(own, other).mean()
        error = np.sqrt((chance + 1 / len(own)) * (1 - chance) * (1 / len(own) + 2 / len(other)))
        if share > chance + _EXCESS + 3 * error:
            raise InputError(
                f"{share:.0%} of the examples to score are all but equal to examples that {whose} "
                f"was trained on, as after rounding or compressing them. Use the data as it was, "
                f"or give new examples as {flag('test_data')}."
            )
