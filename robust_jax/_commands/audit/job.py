"""The audit job: one or more models' information, features, saliency and accuracy under attack."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._backend.batches import in_batches
from ..._backend.devices import true_float32
from ..._core.arrays import agree
from ..._core.callables import as_traced
from ..._core.messages import InputError, say
from ..._core.stochastic import settled
from ..._data import attacker
from ..._data.dataset import Dataset
from ..._measures import neighbours, pace, parts, smoothing, survey
from ..._measures.case import Case, Head
from ..._measures.effort import EFFORTS, Effort
from ..._reports.page import Report, Section
from ..._store import claims, hosts
from ..._store.claims import RESULTS
from ..._store.files import PARTS, read_arrays, write_arrays
from ..._training.presets import get_preset
from ...nets import MLPHead
from ..common import frame
from ..common.classes import in_its_classes
from ..common.fitting import check
from ..common.frame import Run
from ..common.live import Live
from ..common.subject import Subject
from . import evidence, report, settings

_EVIDENCE, _OUTPUTS = "evidence.npz", "outputs.npz"


def distinct(subjects: list[Subject]) -> list[str]:
    names = [subject.name for subject in subjects]
    return [f"{name} #{k}" if names.count(name) > 1 else name for k, name in enumerate(names, 1)]


def audit(
    subjects: list[Subject],
    data: Dataset,
    folder: Path,
    *,
    logits: str | None,
    validate: bool,
    seed: int,
    norm: str | None,
    **given: Any,
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    names = distinct(subjects)
    if smoothed := settings.under_noise(subjects, data, given | {"norm": norm}):
        norm = smoothed.pop("norm")
    flags, defaults = settings.budgets(folder, given | smoothed)
    data = data.first_tests(flags["examples"])
    chosen = parts.chosen("audit", flags["parts"], bool(data.labels))
    if flags["top"] >= (items := min(len(data.x_train), EFFORTS[flags["effort"]].train or np.inf)):
        raise InputError(f"--top must be under the {items:,} examples of the index.")
    subjects = [check(subject, data, logits) for subject in subjects]
    attack, radii, data = settings.attack(subjects[0], data, norm, flags)
    if smoothed:
        smoothing.check_reach(attack | {name: flags[name] for name in ("noise", "draws")})
        if any(subject.random for subject in subjects):
            raise InputError("A random model cannot be smoothed. Give it in evaluation mode.")
        chosen, radii = parts.SMOOTHED, [attack["radius"]]
        data = dataclasses.replace(
            data, caveats=(*data.caveats, *_served(subjects, flags["noise"]))
        )
    effort = EFFORTS[flags["effort"]].suiting(any(subject.costly for subject in subjects))
    stored = *settings.BUDGETS, *settings.SEARCH, "parts", "branches", "noise", "draws"
    scoring = attack | {name: flags[name] for name in stored} | {"seed": seed}

    record = {"command": "audit", **scoring, "model": names, "logits": logits, "validate": validate}
    record |= {"radius": radii, "main_radius": attack["radius"], "examples": len(data.x_test)}
    del record["pgd_step_size"]  # It differs by radius.
    jobs = []
    for k, (name, subject) in enumerate(zip(names, subjects, strict=True), 1):
        place = folder / frame.slug(f"{k}-{name}") if len(names) > 1 else folder
        cases = _cases(subject, data, scoring, radii, effort, place, chosen)
        if not (survey.plan(cases) or "examples" in chosen):
            needs = "; ".join(f"{each} needs {parts.NEEDS[each]}" for each in flags["parts"])
            raise InputError(
                f"There is nothing to measure of {name}: {needs}. Choose other --parts."
            )
        jobs.append(_Job(place, subject, cases, record | {"model": name}, defaults))
        jobs[-1].announce()
    if len(jobs) == 1:
        jobs[0].run().show(folder, jobs[0].printed)
        return
    with frame.claimed(folder, record, defaults=defaults) as run:
        for job in jobs:
            say(f"\n{job.record['model']}")
            job.run()
        each = [claims.read(job.folder / RESULTS) | {"folder": job.folder.name} for job in jobs]
        results = frame.concluded(run, data.caveats, lambda: report.joined(each), "models")
        page = report.of_several(results)
        page.write(folder)
    page.show(folder)


def _served(subjects: list[Subject], noise: float) -> list[str]:
    """A caveat for each run that would load as another model than the one that is proved."""
    return [
        f"This proof needs noise of {noise:g}. rj.load, encode and export give {subject.name} "
        f"{f'noise of {subject.noise:g}' if subject.noise else 'none'}, so it is not about those."
        for subject in subjects
        if subject.folder and subject.noise != noise
    ]


def _cases(
    subject: Subject,
    data: Dataset,
    scoring: dict[str, Any],
    radii: list[float],
    effort: Effort,
    folder: Path,
    chosen: frozenset[str],
) -> list[Case]:
    """Each radius has a probe of its own."""
    heads: dict[str, Head | None] = {}
    if subject.logits:
        heads["model"] = Head(subject.logits, subject.bare[1], in_its_classes(subject, data).y_test)
    if data.labels and ("probe" in chosen or not heads):
        heads["probe"] = None
    steps = min(get_preset("cpu", len(data.x_train)).head_steps, 4 * scoring["head_steps"])
    raw = {"head": MLPHead(data.classes), "steps": steps, "batch_size": scoring["batch_size"]}
    cheap = scoring["effort"] != "quick" and not subject.costly
    branching = not subject.random and (cheap or scoring["branches"])
    return [
        Case(
            f"radius-{k}",
            as_traced(subject.encode),
            data,
            attacker.at_radius(scoring, radius),
            effort,
            main=radius == scoring["radius"],
            folder=folder,
            heads=dict(heads),
            proved=() if subject.random else (*heads,),
            branched=(*heads,)[:1] if branching else (),
            baseline=raw,
            bare=subject.bare[0],
            costly=subject.costly,
            parts=chosen,
            ours=subject.ours,
            farthest=settings.farthest(scoring, radii, data),
            searched=subject.searched or "search" in (scoring["parts"] or ()),
        )
        for k, radius in enumerate(radii)
    ]


@dataclasses.dataclass
class _Job:
    """One model's audit."""

    folder: Path
    subject: Subject
    cases: list[Case]
    record: dict[str, Any]
    defaults: list[str]
    printed: list[str] = dataclasses.field(default_factory=list)

    @property
    def main(self) -> Case:
        return next(case for case in self.cases if case.main)

    def announce(self) -> None:
        if (self.folder / RESULTS).is_file():
            return
        advice = "--quick takes far less, and so do fewer --parts."
        if self.record["effort"] == "quick":
            advice = "Fewer --parts, a smaller --size or an accelerator take less."
        x = self.main.data.x_test
        found = pace.timed(settled(self.main.encode, x), x)
        plan = survey.plan(self.cases) + [evidence.COST] * self.main.wants("examples")
        pace.announce(self.record["model"], found, plan, advice)

    def run(self) -> Report:
        folder, data = self.folder, self.main.data
        with frame.claimed(folder, self.record, defaults=self.defaults) as run:
            outputs = _check_same_weights(folder, self.subject, data)
            measure = functools.partial(self._measure, run, outputs)
            keys = "radius", "information", "features", "examples"
            results = frame.concluded(run, data.caveats, measure, *keys)
            page = self._page(results, self._evidence())
            page.write(folder)
        return page

    def _find_evidence(self) -> None:
        if self.main.wants("examples") and not (path := self.folder / _EVIDENCE).is_file():
            write_arrays(path, evidence.find(self.main))

    def _evidence(self) -> list[Section]:
        if not self.main.wants("examples"):
            return []
        self._find_evidence()
        arrays = read_arrays(self.folder / _EVIDENCE, "Delete it, and it will be made again.")
        return evidence.sections(arrays, self.main, self.subject.labels or self.main.data.labels)

    def _page(self, results: dict[str, Any], shown: Sequence[Section] = ()) -> Report:
        results = results | neighbours.kept(self.folder, self.main.data)
        return report.of_one(results, shown, bool(self.subject.seen), self.subject.random)

    def _stored(self, ended: bool) -> dict[str, Any]:
        return report.stored(survey.stored(self.cases, True, ended), self.record["radius"])

    def _measure(self, run: Run, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
        write_arrays(self.folder / _OUTPUTS, outputs)
        live = Live(run, self.main.data.caveats, lambda: self._stored(False), self._page)
        self.printed = live.printed
        try:
            bar = run.progress(self.record["model"][-44:])
            survey.measure_all(self.cases, bar, live, self._find_evidence)
        finally:
            # An audit that fails at once leaves nothing.
            if hosts.is_first() and not any(self.folder.glob(PARTS)):
                (self.folder / _OUTPUTS).unlink()
        return self._stored(True)


@true_float32()
def _check_same_weights(folder: Path, subject: Subject, data: Dataset) -> dict[str, np.ndarray]:
    """A model of the same name may since have been retrained."""
    functions = {"codes": subject.encode, "logits": subject.logits}
    outputs = {
        name: in_batches(settled(function, data.x_test), data.x_test[:32]).astype(np.float32)
        for name, function in functions.items()
        if function
    }
    if (folder / _OUTPUTS).is_file():
        stored = read_arrays(folder / _OUTPUTS)
        same = stored.keys() == outputs.keys()
        same = same and all(agree(now, stored[name], 1e-4) for name, now in outputs.items())
        if not same:
            raise InputError(
                f"{folder} holds an audit of other weights: {subject.name} now gives different "
                "outputs. Choose another --out."
            )
    return outputs
