"""What a measure is, and the figures that it writes about."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

from .._core.messages import Progress
from .._reports import wording
from .._reports.page import Section, filled
from .._reports.tables import Table
from .case import Case
from .comparing import LEAD_WORDS, height, lead, on_the_same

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
        spoken: What sentences call some of them. A row is compared by the first that it has.
        drawn: Those that the summary shows, with their titles.
        on_bounds: Whether the main row was trained on them.
    """

    results: Found
    axis: str
    rows: dict[Any, Found]
    names: dict[Any, str]
    opening: str
    heads: dict[str, str]
    spoken: dict[str, str]
    drawn: dict[str, str]
    on_bounds: bool = False

    @property
    def main(self) -> Found:
        return self.rows[next(iter(self.names))]

    @property
    def raw(self) -> str:
        """The label of the baseline's row."""
        main = next(iter(self.names))
        return f"raw inputs at {self._label(main)}" if self.axis == "radius" else "raw inputs"

    def _label(self, key: Any) -> str:
        return wording.number(self.results["settings"], key) if self.axis == "radius" else key

    def having(self, key: str, part: str | None = None) -> dict[str, Any]:
        """That figure of each row that has it, and any such part of it, by the row's label."""
        found = {self._label(label): row[key] for label, row in self.rows.items() if key in row}
        return {label: each for label, each in found.items() if part is None or part in each}

    def table(self, columns: list[str], cells: dict[str, list[str]]) -> Table:
        return [[self.axis, *columns], *([label, *row] for label, row in cells.items())]

    def judged(self, row: Found) -> str | None:
        """The head that it is compared by."""
        return next((head for head in self.spoken if head in row.get("accuracy", ())), None)

    def leading(self, row: Found) -> Found | None:
        """The figure to compare rows by: an accuracy, or else what is retained, or recall."""
        if head := self.judged(row):
            return row["accuracy"][head]
        return row.get("information", {}).get("retained") or row.get("search")

    @property
    def pairs(self) -> int:
        """How many comparisons the best model was picked from."""
        return math.comb(len(self.rows), 2) if self.axis == "model" else 1

    def rivals(self) -> dict[str, Found]:
        """That figure of the best other row and of the raw inputs, by their names."""
        each: Any = [(name, self.leading(self.rows[key])) for key, name in self.names.items()]
        others = (item for item in each[1:] if item[1])
        found = dict(sorted(others, key=lambda item: -height(item[1]))[:1])
        if raw := self.results.get("baseline"):
            head = "the same head" if self.judged(self.main) in ("probe", "mlp") else "a head"
            name = "the raw inputs" if "retained" in raw else f"{head} on the raw inputs"
            found[name] = raw.get("retained", raw)
        return found

    def comparison(self, opening: str = "That") -> str:
        """Such as " That is clearly above the 61.2% of the same head on the raw inputs."."""
        ours, clauses = self.leading(self.main), []
        words = dict(LEAD_WORDS)
        if ours and ours.get("cut_short"):  # Then it is only an upper bound.
            words[1], opening = "above", "Under these shorter attacks, that"
        for name, other in self.rivals().items():
            value = f"{other['nats']:z.2f} nats" if "nats" in other else f"{other['robust']:.1%}"
            value = f"≤{value}" if other.get("cut_short") else value
            clause = f"{words[lead(ours, other, self.pairs)]} the {value} of {name}"
            clauses.append(clause + on_the_same(ours, other))
        return f" {opening} is {' and '.join(clauses)}." if clauses else ""


class Measure:
    """One thing that is measured. Only `name`, `title` and `run` are required.

    Attributes:
        name: Its key in results.json, unless it has a `shared` one.
        title: What the forecast and the progress bar call it.
        shared: A key whose dictionary it fills together with other measures.
        part: What --parts calls it, if not by its name.
        in_nats: Whether its figures are, which a report tells last.
        passing: Whether it is only told while the command runs.
        once: Whether it is only for the main encoder or radius.
        guessed: Whether its cost depends on what it finds.
        after: The measures whose figures or heads it needs. Any other may run beside it.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    shared: ClassVar[str | None] = None
    part: ClassVar[str | None] = None
    in_nats: ClassVar[bool] = False
    passing: ClassVar[bool] = False
    once: ClassVar[bool] = False
    guessed: ClassVar[bool] = False
    after: ClassVar[tuple[str, ...]] = ()

    @property
    def key(self) -> str:
        return self.shared or self.name

    def applies(self, case: Case) -> bool:
        return True

    def wanted(self, case: Case) -> bool:
        asked = case.wants(self.part or self.name) and (case.main or not self.once)
        return asked and self.applies(case)

    def needs(self, case: Case) -> tuple[str, ...]:
        return self.after

    def cost(self, case: Case) -> float:
        """In gradients of the encoder at one example."""
        return 0

    def run(self, case: Case, progress: Progress) -> Any:
        """Its figures, as values that JSON can hold."""
        raise NotImplementedError

    def completed(self, case: Case, found: Any) -> Any:
        """The figures of `run`, once those of every earlier measure are in `case.told`."""
        return found

    def section(self, findings: Findings) -> Section | None:
        """Its table. This and all that follow must allow for results that lack its figures."""
        return None

    def sections(self, findings: Findings) -> list[Section]:
        """For a measure that has several."""
        return [*filter(None, [self.section(findings)])]

    def news(self, findings: Findings) -> str:
        """What is printed as soon as it ends."""
        if sentence := self.sentence(findings):
            return filled(sentence)
        return "\n\n".join(filter(None, (each.text() for each in self.sections(findings))))

    def sentence(self, findings: Findings) -> str | None:
        """What it adds to the conclusion."""
        return None

    def panels(self, findings: Findings) -> list[Panel]:
        """Its part of the summary figure."""
        return []
