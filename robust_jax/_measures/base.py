"""What a measure is, and the figures that it writes about."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

from .._core.messages import Progress
from .._reports.page import Section
from .._reports.tables import Table
from .case import Case

Found = dict[str, Any]
Panel = Callable[[Any], None]  # Draws on Matplotlib axes.


@dataclasses.dataclass(frozen=True)
class Findings:
    """A run's figures, with a row for each encoder, radius or model.

    Attributes:
        results: All of results.json, which has the figures that were measured only once.
        axis: What the rows differ in: "encoder", "radius" or "model".
        rows: Each one's figures, by the measures' keys.
        names: What sentences call the rows that they compare. The first is the main one.
        opening: How the first sentence starts, such as "After hardening, ".
        heads: What tables call each classifier.
        spoken: What sentences call some of them. Rows are compared by the last.
        drawn: Those that the summary shows, with their titles.
    """

    results: Found
    axis: str
    rows: dict[Any, Found]
    names: dict[Any, str]
    opening: str
    heads: dict[str, str]
    spoken: dict[str, str]
    drawn: dict[str, str]

    @property
    def main(self) -> Found:
        return self.rows[next(iter(self.names))]

    @property
    def raw(self) -> str:
        """The label of the baseline's row."""
        main = next(iter(self.names))
        return f"raw inputs at {main:.4g}" if self.axis == "radius" else "raw inputs"

    def having(self, key: str, part: str | None = None) -> dict[str, Any]:
        """That figure of each row that has it, and any such part of it, by the row's label."""
        found = {
            f"{label:.4g}" if self.axis == "radius" else label: row[key]
            for label, row in self.rows.items()
            if key in row
        }
        return {label: each for label, each in found.items() if part is None or part in each}

    def table(self, columns: list[str], cells: dict[str, list[str]]) -> Table:
        return [[self.axis, *columns], *([label, *row] for label, row in cells.items())]

    def leading(self, row: Found) -> Found | None:
        """The figure to compare rows by: an accuracy, or without labels what is retained."""
        if row.get("accuracy"):
            return row["accuracy"][[*self.spoken][-1]]
        return row["information"].get("retained")

    def rivals(self) -> dict[str, Found]:
        """That figure of the best other row and of the raw inputs, by their names."""
        others: Any = {name: self.leading(self.rows[key]) for key, name in self.names.items()}
        found = dict(sorted([*others.items()][1:], key=lambda item: -height(item[1]))[:1])
        if raw := self.results.get("baseline"):
            head = "a head" if [*self.spoken][-1:] == ["model"] else "the same head"
            name = "the raw inputs" if "retained" in raw else f"{head} on the raw inputs"
            found[name] = raw.get("retained", raw)
        return found

    def comparison(self) -> str:
        """Such as " That is clearly above the 61.2% of the same head on the raw inputs."."""
        ours, clauses = self.leading(self.main), []
        for name, other in self.rivals().items():
            value = f"{other['nats']:z.2f} nats" if "nats" in other else f"{other['robust']:.1%}"
            words = {0: "not clearly different from", 1: "clearly above", -1: "clearly below"}
            if ours and ours.get("cut_short"):  # Then it is only an upper bound.
                words[1] = "above, under these shorter attacks,"
            clauses.append(f"{words[lead(ours, other)]} the {value} of {name}")
        return f" That is {' and '.join(clauses)}." if clauses else ""


def height(figure: Any) -> float:
    return figure["nats"] if "nats" in figure else figure["robust"]


def lead(first: Any, second: Found) -> int:
    """1 or -1 if the first accuracy or estimate is clearly higher or lower, and otherwise 0."""
    if "nats" in first:
        gap = first["nats"] - second["nats"]
        clear = abs(gap) > 2 * math.hypot(first["stderr"], second["stderr"])
        return int(math.copysign(clear, gap))
    (low, high), (other_low, other_high) = (f.get("interval", (0, 1)) for f in (first, second))
    return (low > other_high) - (high < other_low)


class Measure:
    """One thing that is measured. Only `name`, `title` and `run` are required.

    Attributes:
        name: Its key in results.json, unless it has a `shared` one.
        title: What the forecast and the progress bar call it.
        shared: A key whose dictionary it fills together with other measures.
        once: Whether it is only for the main encoder or radius.
        guessed: Whether its cost depends on what it finds.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    shared: ClassVar[str | None] = None
    once: ClassVar[bool] = False
    guessed: ClassVar[bool] = False

    @property
    def key(self) -> str:
        return self.shared or self.name

    def applies(self, case: Case) -> bool:
        return True

    def cost(self, case: Case) -> float:
        """In gradients of the encoder at one example."""
        return 0

    def run(self, case: Case, progress: Progress) -> Any:
        """Its figures, as values that JSON can hold."""
        raise NotImplementedError

    def section(self, findings: Findings) -> Section | None:
        """Its table. This and the next two must allow for results that lack its figures."""
        return None

    def sentence(self, findings: Findings) -> str | None:
        """What it adds to the conclusion."""
        return None

    def panels(self, findings: Findings) -> list[Panel]:
        """Its part of the summary figure."""
        return []
