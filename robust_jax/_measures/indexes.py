"""After hardening: whether the index that the original built must be built again."""

import functools

from .._attacks.accuracy import evaluate
from .._attacks.campaign import PGD_STEPS
from .._core.callables import Traced
from .._core.messages import Progress, Stages
from .._reports.page import Section
from . import search
from .accuracy import GUESS, cells, marks
from .base import Findings, Found, Measure
from .case import Case
from .comparing import lead

_QUERIES = 256  # Each meets every attack three times.
_ROWS = {
    "original": ("before", "old"),
    "old_index": ("after", "old"),
    "rebuilt_index": ("after", "rebuilt"),
}


class Indexes(Measure):
    name = "recall"
    part = "search"
    title = "search"
    once = True
    guessed = True

    def applies(self, case: Case) -> bool:
        return case.searched and case.original is not None

    def cost(self, case: Case) -> float:
        return len(_ROWS) * GUESS * min(case.queries, _QUERIES)

    def run(self, case: Case, progress: Progress) -> Found:
        original, report = case.original or case.encode, Stages(progress, [1, 4, 4])
        old = search.gallery_of(case, original)
        own = search.matches(case, original, old, min(case.queries, _QUERIES))

        def attacked(k: int, encode: Traced, indexer: Traced) -> Found:
            gallery = old if indexer is original else search.gallery_of(case, indexer)
            campaign = search.campaign_of(case, encode, gallery, own, case.ball)
            clean = campaign.standing.copy()
            found = evaluate(campaign, PGD_STEPS, None, report[k])[0]
            return search.recall(clean, found.survived, found.masked, False)

        pairs = (original, original), (case.encode, original), (case.encode, case.encode)
        found = {
            name: case.once(f"recall-{name}", functools.partial(attacked, k, *pairs[k]))
            for k, name in enumerate(_ROWS)
        }
        return found | {"gallery": len(old.codes), "labelled": bool(case.data.labels)}

    def sentence(self, findings: Findings) -> str | None:
        if not (found := findings.results.get(self.name)):
            return None
        before, old, new = (found[name] for name in _ROWS)
        what = "an item of their class" if found["labelled"] else "the original's nearest item"
        change = {1: "a clear gain", 0: "no clear change", -1: "a clear loss"}[lead(new, before)]
        return (
            f"Under attack, {old['robust']:.1%} of queries find {what} in the old index and "
            f"{new['robust']:.1%} in a rebuilt one, where {before['robust']:.1%} did before: "
            f"{change} after rebuilding. "
            f"Unattacked it is {old['clean']:.1%} and {new['clean']:.1%}, from "
            f"{before['clean']:.1%}."
        )

    def section(self, findings: Findings) -> Section | None:
        if not (found := findings.results.get(self.name)):
            return None
        table = [["encoder", "index", *search.COLUMNS]]
        table += [[*words, *cells(found[name])] for name, words in _ROWS.items()]
        text = search.explained(found | found["original"], findings.results["settings"])
        text += (
            " The **old index** has the original's codes, and the **rebuilt** one the new codes."
        )
        text += "" if found["labelled"] else " The original chooses that nearest item in each row."
        notes = marks([found[name] for name in _ROWS])
        return Section("Queries that find a match, per cent", table, 2, notes, text)
