"""A hardness sweep's results as tables and sentences, for the terminal and the report."""

import textwrap
from typing import Any

from ..._reports import wording
from ..._reports.tables import Table, as_note, as_text


def headline(results: dict[str, Any]) -> str:
    settings, examples = results["settings"], results["examples"]
    classes = settings["classes"]
    split = {"train": "training ", "test": "test ", "all": ""}[settings["split"]]
    named = f"classes {' and '.join(map(str, classes))}" if results["exact"] else None
    images = f"all {examples['used']:,} {split}examples"
    if examples["used"] < examples["available"]:
        chosen = "the first" if settings["seed"] is None else "a random"
        chosen += f" {settings['per_class']:,} of each class"
        if settings.get("sampling") == "shares":
            chosen = "with the classes' shares kept; more can only collide more"
        images = f"{examples['used']:,} of {examples['available']:,} {split}examples ({chosen})"
    return (
        f"{settings['data']}, {named or f'{len(classes)} classes'}, {images}, "
        f"{wording.threat(settings)}."
    )


def ceiling_table(results: dict[str, Any]) -> Table:
    accuracies = ["ceiling"] if results["exact"] else ["ceiling", "attained"]
    table = [["radius", *(f"{key} %" for key in accuracies), "cross-entropy floor"]]
    for k, radius in enumerate(results["radius"]):
        percentages = (f"{100 * results[key][k]:.3f}" for key in accuracies)
        table.append([f"{radius:.4g}", *percentages, f"{results['cross_entropy'][k]:.4f}"])
    return table


def ceiling_note(results: dict[str, Any]) -> str:
    exact = "Both figures are exact for these examples."
    bounds = (
        "The best accuracy of a deterministic classifier on these examples lies between attained "
        "and the ceiling."
    )
    return (
        f"{exact if results['exact'] else bounds} A high ceiling does not promise that a model "
        "can be trained to reach it."
    )


def monge_title(results: dict[str, Any]) -> str:
    first, second = results["monge"]["classes"]
    why = "" if results["exact"] else ", whose means are closest"
    return f"The Monge adversary on classes {first} and {second}{why}"


def monge_table(results: dict[str, Any]) -> Table:
    columns = {"w1": "W1", "w2_squared": "W2²", "tangent": "paper's floor", "floor": "loss floor"}
    table = [["radius", *columns.values()]]
    for k, radius in enumerate(results["radius"]):
        table.append([f"{radius:.4g}", *(f"{results['monge'][key][k]:.4f}" for key in columns)])
    return table


def monge_note(results: dict[str, Any]) -> str:
    settings = results["settings"]
    return (
        f"No score with Euclidean Lipschitz constant {settings['lipschitz']:g} has a "
        f"{settings['loss']} loss under these floors; a steeper one may. Always answering 1/2 "
        f"costs {results['monge']['blunt']:.4f}."
    )


def summary(results: dict[str, Any]) -> str:
    return (
        f"{textwrap.fill(headline(results), 88)}\n\n"
        f"What no classifier can beat under attack\n"
        f"{as_text(ceiling_table(results), 0)}\n{as_note(ceiling_note(results))}\n\n"
        f"{monge_title(results)}\n"
        f"{as_text(monge_table(results), 0)}\n{as_note(monge_note(results))}"
    )
