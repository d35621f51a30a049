"""The L2 radius that randomised smoothing proves. Unlike a certificate, it has a confidence."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

from .._attacks.accuracy import share_interval, with_finite_logits
from .._backend.batches import in_batches
from .._certificates import smoothing
from .._core.callables import as_traced
from .._core.checks import check_positive
from .._core.messages import InputError, Progress, Stages
from .._reports import wording
from .._reports.page import Section
from .._training.heads import NOISY_CODES, Classifier, train_head
from ..nets import MLPHead
from .base import Findings, Found, Measure
from .case import Case, Head
from .comparing import LEAD_WORDS, as_marks, lead
from .curve import picture
from .drift import distance

_FORWARD = 0.5  # Of a gradient's cost.
_RIGHT = 0.6  # A guess at the share of examples that get all their draws.
_SHARES = 0.0, 0.5, 1.0, 1.5, 2.0  # Of the noise.
_HEADS = {
    "model": "its own head",
    "linear": "a new linear head fitted under the noise",
    "probe": "a new MLP head fitted under the noise",
}
_EXPLANATION = (
    "The **smoothed model** answers with the class that it gives most often under Gaussian noise "
    "(Cohen et al. 2019). Each figure is the share of examples whose answer is right, and is "
    "proved to stay right within that L2 radius. It is a floor, and each example's proof may fail "
    "with the stated risk. Any dotted line is the main radius."
)


def threat(flags: Found) -> Found:
    """What --noise makes of a command's other flags."""
    if (noise := flags.get("noise")) is None:
        if flags.get("draws") is not None:
            raise InputError("--draws is for smoothing. Add --noise, or leave it out.")
        return {}
    check_positive("--noise", noise)
    for name in ("parts", "branches"):
        if flags.get(name) is not None:
            raise InputError(f"A smoothed model is scored by its proof alone. Leave out --{name}.")
    if flags["norm"] not in (None, "l2"):
        raise InputError(f"Smoothing proves an L2 radius. Leave out --norm {flags['norm']}.")
    return {"norm": "l2", "radius": flags["radius"] or str(noise)}


def check_reach(settings: Found) -> None:
    """Refuses a radius that so many draws could never prove."""
    draws = settings["draws"] or smoothing.DRAWS
    if (most := smoothing.largest(settings["noise"], draws)) <= settings["radius"]:
        raise InputError(
            f"{draws:,} draws of --noise {settings['noise']:g} prove a radius of at most "
            f"{most:.3g}, and the radius is {settings['radius']:g}. Give more --noise or --draws, "
            "or a smaller --radius."
        )


def head_under_noise(case: Case, head: nn.Module, progress: Progress, **more: Any) -> Classifier:
    examples = case.train, case.data.y_train[: len(case.train)]
    options = {"head": head, "noise": case.settings["noise"], "progress": progress, **more}
    return train_head(case.key("head"), case.encode, *examples, None, **options).logits


class Smoothing(Measure):
    name = "smoothing"
    title = "smoothing"
    guessed = True

    def applies(self, case: Case) -> bool:
        return bool(case.settings.get("noise"))

    def _costs(self, case: Case) -> list[float]:
        """Of training a head, and of the proofs."""
        if not case.heads:
            return [0, _FORWARD * len(case.tests)]
        draws = smoothing.CHOOSING + _RIGHT * (case.settings["draws"] or smoothing.DRAWS)
        training = 0 if next(iter(case.heads.values())) else NOISY_CODES
        return [_FORWARD * training, _FORWARD * draws * len(case.tests)]

    def cost(self, case: Case) -> float:
        return sum(self._costs(case))

    def run(self, case: Case, progress: Progress) -> Found:
        sigma, report = case.settings["noise"], Stages(progress, self._costs(case))
        found = {"sigma": sigma, "distance": _distance(case) if case.original else None}
        if not case.heads:
            return found
        name, head = next(iter(case.heads.items()))
        head = head or Head(head_under_noise(case, MLPHead(case.data.classes), report[0]))
        draws, journal = case.settings["draws"] or smoothing.DRAWS, case.journal("smoothing")
        radii = journal.read().get("radius", [])
        model, y = as_traced(with_finite_logits(head.logits)), case.labels_for(head)
        key, rest = case.key("accuracy"), range(len(radii), len(y))
        for radius in smoothing.radii(key, model, case.tests, y, sigma, draws, rows=rest):
            radii.append(radius)
            journal.write({"radius": radii})
            report[1](len(radii), len(y))
        proved = np.array(radii) > case.settings["radius"]
        return found | {
            "head": name,
            "draws": draws,
            "confidence": smoothing.CONFIDENCE,
            "clean": np.mean(np.array(radii) > 0),
            "proved": proved.mean(),
            "interval": share_interval(proved.sum(), len(proved)),
            "radius": radii,
        }

    def sections(self, findings: Findings) -> list[Section]:
        rows, sections = _rows(findings), []
        if scored := {label: each for label, each in rows.items() if "proved" in each}:
            sections.append(_proofs(findings, scored))
        if len(moved := [each["distance"] for each in rows.values() if each["distance"]]) == 2:
            note = (
                f"A noisy input's code is at a mean squared distance of {moved[1]:.2g} from the "
                f"original's clean code, and was at {moved[0]:.2g}. A constant code would be at 1."
            )
            sections.append(Section(notes=[note]))
        return sections

    def news(self, findings: Findings) -> str:
        return ""  # Nothing else is measured, so the whole report follows at once.

    def sentence(self, findings: Findings) -> str | None:
        if not (found := findings.main.get("smoothing")):
            return None
        if "proved" not in found:
            return (
                "Without labels no head was fitted, and nothing is proved. Add labels, or give "
                "your own classifier on these weights to rj.smoothed_accuracy."
            )
        ends = " to ".join(f"{100 * end:.1f}" for end in found["interval"])
        opening = "the" if findings.axis == "radius" else f"{findings.opening}the"
        said = (
            f"{opening[0].upper()}{opening[1:]} smoothed model, with {_HEADS[found['head']]}, is "
            f"proved to keep {found['proved']:.1%} (95% interval {ends}) within L2 "
            f"{_radius(findings)}, with {found['confidence']:.1%} confidence for each example. "
            f"{found['clean']:.1%} are proved right without an attack; the rest are wrong or too "
            "close to call."
        )
        for key, name in [*findings.names.items()][1:2]:
            if other := findings.rows[key].get("smoothing"):
                ours, theirs = (as_figure(each, findings) for each in (found, other))
                ahead = LEAD_WORDS[lead(ours, theirs, findings.pairs)]
                said += f" What is proved is {ahead} the {other['proved']:.1%} of {name}."
        return said


def _main_radius(findings: Findings) -> float:
    settings = findings.results["settings"]
    return settings.get("main_radius", settings["radius"])


def _radius(findings: Findings) -> str:
    return wording.radius(findings.results["settings"], _main_radius(findings))


def as_figure(found: Found, findings: Findings) -> Found:
    """In the form that `lead` compares."""
    proved = np.array(found["radius"]) > _main_radius(findings)
    return {"robust": found["proved"], "survived": as_marks(proved)}


def _rows(findings: Findings) -> dict[str, Found]:
    rows = findings.having("smoothing")
    if rows and findings.axis == "radius":  # There is only one.
        return {"smoothed": findings.main["smoothing"]}
    return rows


def _distance(case: Case) -> float:
    x, original = case.tests, case.original or case.encode
    noise = case.settings["noise"] * np.asarray(jax.random.normal(case.key("examples"), x.shape))
    return distance(in_batches(original, x), in_batches(case.encode, x + noise))


def _proofs(findings: Findings, rows: dict[str, Found]) -> Section:
    first, main = next(iter(rows.values())), _main_radius(findings)
    largest = smoothing.largest(first["sigma"], first["draws"])
    radii = sorted({main, *(r for share in _SHARES if (r := share * first["sigma"]) < largest)})
    table = [["L2 radius", *(f"{radius:.3g}" for radius in radii)]]
    for label, found in rows.items():
        shares = (np.mean(np.array(found["radius"]) > radius) for radius in radii)
        table.append([label, *(f"{100 * share:.1f}" for share in shares)])
    note = (
        f"These hold for the model smoothed by noise of {first['sigma']:g}, and not for it without "
        f"the noise. {first['draws']:,} draws can prove a radius of at most {largest:.2g}."
    )
    heads = {label: _HEADS[found["head"]] for label, found in rows.items()}
    whose = " ".join(f"The row {label} has {head}." for label, head in heads.items())
    if len({*heads.values()}) == 1:
        whose = f"{'Each' if len(rows) > 1 else 'It'} has {_HEADS[first['head']]}."
    curves = {label: found | {"largest": 1.05 * largest} for label, found in rows.items()}
    settings = findings.results["settings"] | {"main_radius": main}
    drawn = picture(curves, settings, "smoothing", "proved accuracy")
    title = f"Accuracy proved with {first['confidence']:.1%} confidence for each example, per cent"
    return Section(title, table, 1, [note, whose], _EXPLANATION, drawn)
