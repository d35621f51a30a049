"""The report of a hardness sweep."""

import math
from typing import Any

from ..._data.dataset import Sample
from ..._reports import wording
from ..._reports.page import Picture, Report, Section
from . import figures

Results = dict[str, Any]

_ROOM = 0.99
_COLLISIONS = (
    "Two examples of different classes collide if they are at most twice the radius apart. The "
    "**ceiling** is the robust accuracy that collisions leave possible, and the **cross-entropy "
    "floor** is a mean loss under attack, in nats, that none gets under. If these examples are a "
    "random sample, no classifier's robust accuracy on their source, at these class shares, passes "
    "the ceiling by more than {margin:.1f} points (95% confidence, for each radius)."
)
_MONGE = (
    "**W1** and **W2²** are the least transport costs between the two classes that an attacker can "
    "leave. Classes that are close cannot be told apart by a smooth score, even where no examples "
    "collide. The **paper's floor** is Theorem 9 of Cranko et al. (2019), corrected, and the "
    "**loss floor** is a tighter one."
)


def _margin(results: Results) -> float:
    """In points: Hoeffding's bound, at 95% confidence."""
    return 100 * math.sqrt(math.log(20) / (2 * results["examples"]["used"]))


def conclusion(results: Results, commonest: float) -> list[str]:
    """`commonest` is the share of the largest class among the examples that were used."""
    pairs = sorted(zip(results["radius"], results["ceiling"], strict=True))
    (radius, ceiling), free = pairs[-1], [r for r, value in pairs if value >= _ROOM]
    if len(free) == len(pairs):
        step = "The data leaves room at every radius here, so go on to robust-jax train."
    elif free:
        last = f"{free[-1]:.4g}{'sd' if results['settings']['scale'] == 'sd' else ''}"
        step = f"Train at a radius well under {last}, the last here that leaves {_ROOM:.0%}."
    else:
        step = "Classes collide at every radius here, so try a smaller --radius, and 0."
    return [
        f"At radius {radius:.4g}, no classifier keeps more than {ceiling:.1%} of these "
        "examples right under attack.",
        f"Always answering the commonest class keeps {commonest:.1%}.",
        f"The ceiling is proved for these {results['examples']['used']:,} examples, and for more "
        f"from the same source holds to within {_margin(results):.1f} points (95% confidence).",
        step,
    ]


def _headline(results: Results) -> str:
    settings, examples = results["settings"], results["examples"]
    classes = settings["classes"]
    split = {"train": "training ", "test": "test ", "all": ""}[settings["split"]]
    named = f"classes {' and '.join(map(str, classes))}" if results["exact"] else None
    images = f"all {examples['used']:,} {split}examples"
    if examples["used"] < examples["available"]:
        chosen = "the first" if settings["seed"] is None else "a random"
        chosen += f" {settings['per_class']:,} of each class"
        if settings["sampling"] == "shares":
            chosen = "with the classes' shares kept; more can only collide more"
        images = f"{examples['used']:,} of {examples['available']:,} {split}examples ({chosen})"
    named = named or f"{len(classes)} classes"
    return f"{settings['data']}, {named}, {images}, {wording.threat(settings)}."


def _ceilings(results: Results) -> Section:
    accuracies = ["ceiling"] if results["exact"] else ["ceiling", "attained"]
    table = [["radius", *(f"{key} %" for key in accuracies), "cross-entropy floor"]]
    for k, radius in enumerate(results["radius"]):
        percentages = (f"{100 * results[key][k]:.3f}" for key in accuracies)
        table.append([f"{radius:.4g}", *percentages, f"{results['cross_entropy'][k]:.4f}"])
    note = (
        "The best accuracy of a deterministic classifier on these examples lies between attained, "
        "which one that memorises them reaches, and the ceiling."
    )
    notes = [
        "Both figures are exact for these examples." if results["exact"] else note,
        "A high ceiling does not promise that a model can be trained to reach it.",
    ]
    explanation = _COLLISIONS.format(margin=_margin(results))
    return Section("What no classifier can beat under attack", table, 0, notes, explanation)


def _floors(results: Results) -> Section:
    monge, settings = results["monge"], results["settings"]
    columns = {"w1": "W1", "w2_squared": "W2²", "tangent": "paper's floor", "floor": "loss floor"}
    table = [["radius", *columns.values()]]
    for k, radius in enumerate(results["radius"]):
        table.append([f"{radius:.4g}", *(f"{monge[key][k]:.4f}" for key in columns)])
    title = "The Monge adversary on classes {} and {}".format(*monge["classes"])
    note = (
        f"No score with Euclidean Lipschitz constant {settings['lipschitz']:g} has a "
        f"{settings['loss']} loss under these floors; a steeper one may. Always answering 1/2 "
        f"costs {monge['blunt']:.4f}."
    )
    title += "" if results["exact"] else ", whose means are closest"
    return Section(title, table, 0, [note], _MONGE)


def report(results: Results, steps: list[dict[str, Any]], sample: Sample) -> Report:
    curves = Picture(figures.curves(results), "summary.png", "Curves of the tables below")
    collisions = figures.collisions(results, steps, sample)
    sections = [Section(picture=curves), _ceilings(results), collisions, _floors(results)]
    if sample.x.ndim == 4:
        moves = figures.moves(results, steps, sample)
        sections.append(Section(picture=Picture(moves, "moves.png", "Four images at each radius")))
    title, said = "Can any model survive the attack?", conclusion(results, sample.commonest)
    return Report(title, _headline(results), said, sections, results)
