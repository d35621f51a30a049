"""Running the list of measures, and laying their figures out as results.json has them."""

import functools
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .._attacks.accuracy import with_finite_logits
from .._backend import lanes, procedures
from .._backend.batches import check_model
from .._core.checks import check_choice
from .._core.messages import Bar, Doubt
from .._data.dataset import Dataset
from .._store.files import part_path, plain
from .._store.upgrade import earlier_figures
from . import MEASURES
from .base import Found, Measure
from .case import Case, Head
from .effort import WHOLE
from .pace import Part

_STEPS = 10_000
_OVERHEAD = 0.01  # What a part takes beside its gradients, as a share of them all.


def _work(cases: Sequence[Case]) -> list[tuple[Case, Measure, str]]:
    """With the name of the part that keeps each one's figures."""
    return [
        (case, measure, measure.name if measure.once else f"{case.name}-{measure.name}")
        for measure in MEASURES
        for case in cases
        if measure.wanted(case)
    ]


def plan(cases: Sequence[Case]) -> list[Part]:
    """Nothing is attacked at radius 0, and a part that is kept costs nothing."""
    parts = []
    for case, measure, name in _work(cases):
        kept = case.folder and part_path(case.folder, name).is_file()
        cost = measure.cost(case) if case.settings["radius"] and not kept else 0
        parts.append(Part(measure.title, cost, measure.guessed))
    return parts


def measure_all(
    cases: Sequence[Case],
    bar: Bar,
    ended: Callable[[str], None] = lambda name: None,
    also: Callable[[], object] = lambda: None,
) -> None:
    """Fills each case's `found` and `told`. `ended` hears of each measure that all cases have.

    `also` is other work, which may use the heads.
    """
    costs, work = [part.gradients for part in plan(cases)], _work(cases)
    weights = [cost + _OVERHEAD * sum(costs) + 1 for cost in costs]
    shares, lock = [0.0] * len(work), threading.Lock()

    def report(k: int, done: int, total: int) -> None:
        with lock:
            shares[k] = max(shares[k], min(done / total, 1))
            reached = sum(map(operator.mul, shares, weights)) / sum(weights)
            bar(min(int(_STEPS * reached), _STEPS - 1), _STEPS)

    def measured(k: int) -> Any:
        case, measure, name = work[k]
        earlier = earlier_figures(case.folder, case.name) if case.folder else {}
        run = functools.partial(procedures.scores(measure.run), case, functools.partial(report, k))
        found = earlier[measure.name] if measure.name in earlier else case.once(name, run)
        with lock:
            merge(case.found, {measure.key: plain(found)})
        report(k, 1, 1)
        return plain(found)

    jobs = [lanes.Job(functools.partial(measured, k), _before(work, k)) for k in range(len(work))]
    heads = [k for k, (_, measure, _) in enumerate(work) if measure.key == "accuracy"]
    jobs.append(lanes.Job(also, heads))
    # The tables mark masked gradients themselves.
    with (
        warnings.catch_warnings(action="ignore", category=Doubt),
        lanes.in_order(jobs, all(case.ours for case in cases)) as results,
    ):
        for k, (case, measure, _) in enumerate(work):
            bar.describe(measure.title if measure.once else f"{case.name}: {measure.title}")
            merge(case.told, {measure.key: measure.completed(case, next(results))})
            if k + 1 == len(work):
                bar(1, 1)
            if k + 1 == len(work) or work[k + 1][1] is not measure:
                ended(measure.name)
        next(results)


def _before(work: list[tuple[Case, Measure, str]], place: int) -> list[int]:
    """One measure takes its cases in turn, since they share heads and compiled programs."""
    case, measure, _ = work[place]
    needed = measure.name, *measure.needs(case)
    return [k for k, (_, earlier, _) in enumerate(work[:place]) if earlier.name in needed]


def measure_model(
    name: str,
    model: Any,
    only: Sequence[str],
    data: Dataset,
    settings: Found,
    teacher: Any,
    bar: Bar,
) -> Found:
    """The measures that speak of a model by itself."""
    known = [measure.name for measure in MEASURES if not measure.once]
    for each in only:
        check_choice("A measure", each, known)
    x, heads = data.x_test, {}
    if data.labels and getattr(model, "logits", None):
        check_model("logits", with_finite_logits(model.logits), x)
        heads["model"] = Head(model.logits)
    encode = check_model("encode", model.encode, x)
    more: Found = {"main": False, "heads": heads, "proved": (*heads,), "teacher": teacher}
    case = Case(name, encode, data, settings, WHOLE, parts=frozenset(only or known), **more)
    measure_all([case], bar)
    return case.told.pop("accuracy", {}) | case.told


def merge(into: Found, more: Found) -> None:
    for key, value in more.items():
        if isinstance(value, dict):
            merge(into.setdefault(key, {}), value)
        else:
            into[key] = value


def stored(cases: Sequence[Case], as_lists: bool = False, ended: bool = True) -> Found:
    """A copy of each measure's figures by case, unless it ran only once."""
    results: Found = {"information": [] if as_lists else {}}
    for measure in (each for each in MEASURES if not (ended and each.passing)):
        own = (case for case in cases if measure.key in case.told)
        found = {case.name: plain(case.told[measure.key]) for case in own}
        if found and measure.once:
            (results[measure.key],) = found.values()
        elif found:
            results[measure.key] = [*found.values()] if as_lists else found
    data = cases[0].data
    results["rows"] = data.rows and data.rows[1]  # A user's data is shuffled.
    return results | {"examples": {"train": len(data.x_train), "test": len(data.x_test)}}


def row(results: Found, place: Any) -> Found:
    """What `stored` has of one case: by its name, or by its place in the lists."""
    keys = (measure.key for measure in MEASURES if not measure.once and results.get(measure.key))
    found: Found = {}
    own = (key for key in keys if isinstance(place, int) or place in results[key])
    merge(found, {key: results[key][place] for key in own})
    return found
