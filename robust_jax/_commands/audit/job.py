"""The audit job: one or more models' information, features, saliency and accuracy under attack."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ... import recipes
from ..._callables import as_traced, in_batches
from ..._checks import check_count, check_seed
from ..._data import attacker
from ..._data.dataset import Dataset
from ..._messages import Doubt, InputError
from ..._precision import true_float32
from ..._store.claims import RESULTS
from ..._store.files import read_arrays, write_arrays
from ..._training.presets import get_preset
from ...nets import MLPHead
from ...recipes import Recipe
from .. import frame, pace
from ..effort import EFFORTS, Effort
from ..frame import Run
from ..gauge import Gauge
from ..subject import Subject, check
from . import comparison, measures
from .report import write_report
from .tables import summary

_EVIDENCE, _OUTPUTS = "evidence.npz", "outputs.npz"
_BUDGETS = {"features", "critic_steps", "head_steps", "effort"}
_RECORDED = (
    "data data_sha256 norm scale bounds immutable head_steps critic_steps pgd_steps batch_size"
)
_SWEEP = (0.0, 0.5, 1.0, 2.0)
_OVERHEAD = 2.0  # Seconds that a part takes beside its gradients.


def folder_for(
    out: Path | None, subjects: list[Subject], data: str, quick: bool, thorough: bool
) -> Path:
    names = comparison.distinct([subject.name for subject in subjects])
    return frame.folder_for(
        out, "audit", *names, data, *["quick"] * quick, *["thorough"] * thorough
    )


def audit(
    subjects: list[Subject],
    data: Dataset,
    folder: Path,
    *,
    logits: str | None,
    validate: bool,
    seed: int,
    norm: str | None,
    quick: bool,
    thorough: bool,
    **given: Any,
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    check_seed("--seed", seed)
    if quick and thorough:
        raise InputError("--quick and --thorough exclude each other. Give one.")
    given["effort"] = "quick" if quick else "thorough" if thorough else None
    names = comparison.distinct([subject.name for subject in subjects])
    flags, defaults = _resolved(folder, given)
    data = data.first_tests(flags["examples"])
    subjects = [check(subject, data, logits) for subject in subjects]
    recipe, radii = _recipe(subjects[0], data, norm, flags)
    effort = EFFORTS[flags["effort"]].suiting(any(subject.costly for subject in subjects))

    settings = {"command": "audit", "model": names, "radius": radii, "seed": seed}
    settings |= {"features": flags["features"], "examples": len(data.x_test), "validate": validate}
    settings |= {name: recipe.settings[name] for name in _RECORDED.split()}
    settings |= {
        "main_radius": recipe.settings["radius"],
        "effort": flags["effort"],
        "logits": logits,
    }
    several = len(subjects) > 1
    jobs = [
        _Job(
            folder / frame.slug(f"{k + 1}-{name}") if several else folder,
            subject,
            recipe,
            effort,
            settings | {"model": name},
            defaults,
        )
        for k, (name, subject) in enumerate(zip(names, subjects, strict=True))
    ]
    for job in jobs:
        job.announce()
    if not several:
        text = summary(jobs[0].run())
    else:
        with frame.claimed(folder, settings, defaults=defaults) as run:
            each = [job.run() | {"folder": job.folder.name} for job in jobs]
            results = frame.concluded(
                run, recipe.data.caveats, lambda: comparison.joined(each), "models"
            )
            comparison.write_report(folder, results)
        text = comparison.summary(results)
    print(f"\n{text}\n\nThe report is {folder / 'report.html'}")


def _resolved(folder: Path, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The flags with their defaults filled in, and the names of those defaults."""
    name = given["effort"] or frame.with_stored(folder, "audit", {"effort": "standard"})["effort"]
    usual = {**vars(EFFORTS[name]), "effort": name, "batch_size": None}
    defaults = {name: usual.get(name) for name, value in given.items() if value is None}
    if given["radius"] is None:
        defaults |= {"main_radius": None, "scale": None}
    flags = given | frame.with_stored(folder, "audit", defaults, defaults.keys() - _BUDGETS)
    check_count("--examples", flags["examples"], least=8)
    check_count("--features", flags["features"], least=0)
    return flags, sorted(defaults)


@dataclasses.dataclass
class _Job:
    """One model's audit."""

    folder: Path
    subject: Subject
    recipe: Recipe
    effort: Effort
    settings: dict[str, Any]
    defaults: list[str]

    @functools.cached_property
    def _plan(self) -> dict[object, pace.Part]:
        """A part that an earlier run finished costs nothing."""
        radii, features = self.settings["radius"], self.settings["features"]
        parts = measures.plan(self.subject, self.recipe, radii, features, self.effort)
        done = {key for key in parts if frame.part_path(self.folder, key[0]).is_file()}  # type: ignore[index]
        return {key: (t, cost * (key not in done), g) for key, (t, cost, g) in parts.items()}

    @functools.cached_property
    def _seconds(self) -> float:
        return pace.seconds_per_gradient(as_traced(self.subject.encode), self.recipe.data.x_test)

    def announce(self) -> None:
        if not (self.folder / RESULTS).is_file():
            advice = "--quick takes far less." * (self.settings["effort"] != "quick")
            advice = advice or "A smaller --size, or an accelerator, takes less."
            pace.announce(self.settings["model"], self._seconds, self._plan.values(), advice)

    def run(self) -> dict[str, Any]:
        folder, data = self.folder, self.recipe.data
        # The tables mark masked gradients themselves.
        quiet = warnings.catch_warnings(action="ignore", category=Doubt)
        with frame.claimed(folder, self.settings, defaults=self.defaults) as run, quiet:
            outputs = _check_same_weights(folder, self.subject, data)
            work = functools.cache(lambda: self._measures(run))

            def part(name: str, measure: Callable[[], Any]) -> Any:
                def done() -> Any:
                    result = measure()
                    # With the first result, so that an audit that fails at once leaves nothing.
                    write_arrays(folder / _OUTPUTS, outputs)
                    return result

                return run.once(name, done)

            keys = "radius", "information", "features", "examples"
            results = frame.concluded(
                run, data.caveats, lambda: self._measured(work(), part), *keys
            )
            if not (folder / _EVIDENCE).is_file():
                write_arrays(folder / _EVIDENCE, work().evidence())
                work().bar.finish()
            evidence = read_arrays(folder / _EVIDENCE, "Delete it, and it will be made again.")
            write_report(folder, results, evidence, data, self.subject.labels or data.labels)
        return results

    def _measures(self, run: Run) -> measures.Measures:
        label = self.settings["model"][-44:]
        bar = pace.Schedule(run.progress(label), self._plan, _OVERHEAD / self._seconds)
        gauge = Gauge(run, as_traced(self.subject.encode), self.recipe, self.effort)
        return measures.Measures(self.subject, gauge, bar)

    def _measured(self, work: measures.Measures, part: Callable[..., Any]) -> dict[str, Any]:
        radii, data = self.settings["radius"], self.recipe.data
        steps = [
            part(f"radius-{k}", functools.partial(work.at_radius, f"radius-{k}", radius))
            for k, radius in enumerate(radii)
        ]
        return {
            "radius": radii,
            **{name: [step[name] for step in steps] for name in steps[0]},
            "features": part("features", work.features) if self.settings["features"] else None,
            "baseline": part("baseline", lambda: work.gauge.baseline(MLPHead(data.classes))),
            "examples": {"train": len(data.x_train), "test": len(data.x_test)},
        }


def _recipe(
    subject: Subject, data: Dataset, norm: str | None, flags: dict[str, Any]
) -> tuple[Recipe, tuple[float, ...]]:
    """The recipe at the main radius, and all the radii. A run folder's ball is the default."""
    trained = subject.run["settings"] if subject.run else {}
    norm, bounds = norm or trained.get("norm", "linf"), flags["bounds"]
    if bounds is None and trained:
        bounds = trained["bounds"] or "none"
    radii = None
    if flags.get("main_radius"):
        radii = attacker.Radii(tuple(flags["radius"]), flags["scale"] == "sd")
    elif flags["radius"] is not None:
        radii = attacker.parse_radii(flags["radius"])
    elif norm == trained.get("norm") and trained["radius"]:
        radii = attacker.Radii((trained["radius"],), trained.get("scale") == "sd")
    if (radii and np.ndim(radii.values) > 1) or (trained and any(map(np.ndim, bounds))):
        raise InputError(
            f"The ball of {subject.name} differs by feature, which an audit cannot follow. Give "
            "--radius and --bounds."
        )
    if radii:
        attacker.refuse_a_slip(norm, radii.values, data)
    main = radii and (flags.get("main_radius") or radii.values[len(radii.values) // 2])
    if main == 0:
        raise InputError("--radius needs a value above 0, or there is no attack to audit.")
    radius = f"{main}{'sd' * radii.sd}" if radii else None
    steps = {name: flags[name] for name in ("critic_steps", "head_steps", "batch_size")}
    recipe = recipes.get(None, data, norm=norm, radius=radius, bounds=bounds, **steps)
    # A named set's tuning is for training encoders, and must not change how a probe is fitted.
    usual = get_preset("cpu", len(data.x_train))
    recipe = recipe.replace(
        augment=False, attack_steps=usual.attack_steps, step_fraction=usual.step_fraction
    )
    if radii and len(radii.values) > 1:
        return recipe, radii.values
    sweep = (0.0, 1.0) if flags["effort"] == "quick" else _SWEEP
    return recipe, tuple(share * recipe.settings["radius"] for share in sweep)


@true_float32()
def _check_same_weights(folder: Path, subject: Subject, data: Dataset) -> dict[str, np.ndarray]:
    """A model of the same name may since have been retrained."""
    functions = {"codes": subject.encode, "logits": subject.logits}
    outputs = {
        name: in_batches(as_traced(function), data.x_test[:32]).astype(np.float32)
        for name, function in functions.items()
        if function
    }
    if (folder / _OUTPUTS).is_file():
        stored = read_arrays(folder / _OUTPUTS)
        same = stored.keys() == outputs.keys() and all(
            now.shape == stored[name].shape
            and np.abs(now - stored[name]).max() <= 1e-4 * np.abs(now).max()
            for name, now in outputs.items()
        )
        if not same:
            raise InputError(
                f"{folder} holds an audit of other weights: {subject.name} now gives different "
                "outputs. Choose another --out."
            )
    return outputs
