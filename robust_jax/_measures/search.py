"""Whether a search among the training examples still finds a match, and where it breaks."""

import math

import numpy as np

from .._attacks.accuracy import clopper_pearson
from .._attacks.campaign import Campaign
from .._attacks.gallery import Gallery
from .._attacks.retrieval import retrieval_campaign
from .._attacks.smallest import Smallest, gradients
from .._core.callables import Traced
from .._core.messages import Progress, Stages
from .._core.threat import Ball
from .._reports import wording
from .._reports.page import Section
from . import curve, neighbours
from .accuracy import cells, guess, left
from .base import Findings, Found, Measure
from .case import Case, codes_of
from .comparing import as_marks

COLUMNS = ["clean", "under attack", "95% interval"]


def gallery_of(case: Case, encode: Traced, most: int | None = None) -> Gallery:
    codes = codes_of(encode, case.train[:most])
    labels = case.data.y_train[: len(codes)] if case.data.labels else np.arange(len(codes))
    return Gallery(codes, labels, case.settings.get("similarity", "cosine"))


def matches(case: Case, encode: Traced, gallery: Gallery, count: int) -> np.ndarray:
    """The label that each query must find. Without labels, that is its nearest item."""
    if case.data.labels:
        return case.data.y_test[:count].astype(np.int32)
    return gallery.first(codes_of(encode, case.tests[:count]), 1)[:, 0].astype(np.int32)


def campaign_of(
    case: Case, encode: Traced, gallery: Gallery, own: np.ndarray, ball: Ball
) -> Campaign:
    x, top = case.tests[: len(own)], case.settings.get("top", 1)
    key, codes = case.key("accuracy"), codes_of(encode, x)
    return retrieval_campaign(key, encode, x, codes, own, gallery, top, False, ball, *case.batching)


def recall(clean: np.ndarray, survived: np.ndarray, masked: bool, cut: bool) -> Found:
    return {
        "clean": clean.mean(),
        "robust": survived.mean(),
        "interval": clopper_pearson(survived),
        "masked": masked,
        "cut_short": cut,
        "survived": as_marks(survived),
    }


class Search(Measure):
    name = "search"
    title = "search"
    once = True
    guessed = True
    after = ("glance",)

    def applies(self, case: Case) -> bool:
        return case.searched and bool(case.farthest) and not case.draws

    def cost(self, case: Case) -> float:
        return sum(self._costs(case))

    def _costs(self, case: Case) -> list[float]:
        each = gradients(case.effort.rounds), guess(case) / 2
        return [case.queries * cost for cost in each]

    def run(self, case: Case, progress: Progress) -> Found:
        report = Stages(progress, self._costs(case))
        gallery = gallery_of(case, case.encode)
        found = self.smallest(case, case.queries, report[0], gallery)
        found.run(case.effort.rounds)
        # The figure that is quoted meets every attack, whatever the curve has met.
        main = np.full(case.queries, case.settings["radius"] / case.farthest)
        found.progress = report[1]
        last = found.challenge(main, budget=case.attack_budget - found.spent - curve.glanced(case))
        neighbours.keep(case, gallery, found.share * case.farthest, found.x_adv)
        about = {"gallery": len(gallery.codes), "labelled": bool(case.data.labels)}
        figures = recall(found.clean.standing, last.standing, found.masked, last.cut)
        return curve.figures(case, found) | figures | about

    def smallest(self, case: Case, count: int, progress: Progress, gallery: Gallery) -> Smallest:
        own = matches(case, case.encode, gallery, count)
        return Smallest(campaign_of(case, case.encode, gallery, own, case.widest), progress)

    def verdict(self, found: Found, settings: Found) -> str:
        if (half := curve.halfway(found)) is None:
            return (
                "No query finds a match, even unattacked. A tie is a loss, as with constant codes."
            )
        if half == math.inf:
            most = wording.radius(settings, found["largest"])
            return f"Over half of the queries keep their match up to {most}, the most tried."
        return f"Half of the queries lose their match at {wording.radius(settings, half, 2)}."

    def sentence(self, findings: Findings) -> str | None:
        if not (found := findings.results.get("search")):
            return None
        settings = findings.results["settings"]
        main = wording.radius(settings, settings["main_radius"])
        if not found["clean"]:
            return self.verdict(found, settings)
        among = f" among the first {settings['top']}" * (settings["top"] > 1)
        detail = f"At {main}, {left(found)} of all queries still find one{among}."
        if found["labelled"]:
            top = f"Recall at {settings['top']} is {found['clean']:.1%} unattacked"
            detail = f"{top}, and only those count here. {detail}"
        return f"{self.verdict(found, settings)} {detail}"

    def sections(self, findings: Findings) -> list[Section]:
        if not (found := findings.results.get("search")):
            return []
        settings = findings.results["settings"]
        main = wording.radius(settings, settings["main_radius"])
        table = [["at", *COLUMNS], [main, *cells(found)]]
        text = f"{explained(found, settings)} {curve.EXPLANATION}"
        what = "queries with a match"
        drawn = curve.picture({"": found}, settings, self.name, what)
        notes = [curve.MASKED] * found["masked"]
        notes += ["≤ Longer attacks may break more queries."] * found["cut_short"]
        own = Section("Queries that find a match, per cent", table, 1, notes, text, drawn)
        return [own, *neighbours.sections(findings.results)]


def explained(found: Found, settings: Found) -> str:
    top = settings.get("top", 1)
    among = "comes first" if top == 1 else f"is among the first {top}"
    match = "an item with its own label" if found["labelled"] else "its nearest item unattacked"
    return (
        f"{len(found['survived']):,} test examples are the queries, and {found['gallery']:,} "
        f"training examples the index, searched by {settings.get('similarity', 'cosine')} "
        f"similarity. A query has a **match** if {match} {among}."
    )
