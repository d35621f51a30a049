"""robust-jax audit."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from .._checks import check_count
from .._runs import threat
from .common import (
    TrainingDataOptions,
    check_seed,
    given_counts,
    named,
    parse_bounds,
    parse_radii,
    slug,
)

_SWEEP = (0.0, 0.5, 1.0, 2.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audit(TrainingDataOptions):
    """Measure how much of what an encoder knows survives an attacker. Labels are optional."""

    model: Annotated[tyro.conf.Positional[str], named("MODEL")]
    """A run folder, file.py:function or package.module:function. The function takes no arguments
    and returns an encoder, or an object with encode, logits or both."""
    data: Annotated[str | None, named("NAME|PATH")] = None  # type: ignore[assignment]
    """As for train. By default a run folder's own data, or else the digits."""
    out: Path | None = None
    """The folder for the results, by default runs/audit-MODEL-DATA. The same command resumes it."""
    norm: Literal["linf", "l2", "l1"] | None = None
    """The norm of the attacker's ball. By default a run folder's, or else linf."""
    radius: Annotated[tuple[str, ...] | None, named("R [R ...]")] = None
    """Its radii, as for train. One radius, or the default, is also tried at 0, half and twice."""
    bounds: Annotated[tuple[str, ...] | None, named("LOW HIGH|none")] = None
    """The range that attacked inputs stay in. By default 0 1 for pixels, and none otherwise."""
    seed: int = 0
    """Seeds critics, probes and attacks."""
    encoder: Literal["robust", "infomax"] | None = None
    """Which of a run folder's encoders to audit, by default robust."""
    examples: int = 1000
    """The most test examples to score."""
    features: int = 64
    """The most features to measure one by one. Those that vary most are taken."""
    critic_steps: int = 400
    """Training steps of each critic that measures information."""
    head_steps: int = 300
    """Training steps of each probe."""

    def run(self) -> None:
        # These load Flax and Matplotlib, which --help should not wait for.
        from .._runs import subject as subjects
        from .._runs.audit import run_audit
        from .._runs.audit_tables import summary
        from .._runs.settings import resolve

        check_seed(self.seed)
        check_count("--examples", self.examples, least=8)
        check_count("--features", self.features)
        steps, radii = given_counts(self, "critic_steps", "head_steps"), parse_radii(self.radius)
        subject = subjects.find(self.model, self.encoder)
        data = self._with_data(subject.run).load().first_tests(self.examples)
        subject = subjects.check(subject, data)

        trained = subject.run["settings"] if subject.run else {}
        norm = self.norm or trained.get("norm", "linf")
        if radii is None and norm == trained.get("norm") and trained["radius"]:
            radii = threat.Radii((trained["radius"],), trained.get("scale") == "sd")
        radii = radii or threat.default_radius(data, norm)
        bounds = parse_bounds(self.bounds, data)
        if self.bounds is None and trained:
            bounds = threat.check_bounds(trained["bounds"] and tuple(trained["bounds"]), data)
        main, sweep = radii.values[len(radii.values) // 2], radii.values
        if not main:
            raise ValueError("--radius needs a value above 0, or there is no attack to audit.")
        if len(sweep) == 1:
            sweep = tuple(share * main for share in _SWEEP)
        settings = resolve(
            data,
            validate=self.validate,
            seed=self.seed,
            preset="cpu",
            norm=norm,
            radius=threat.Radii((main,), radii.sd),
            bounds=bounds,
            **steps,
        )
        default = Path("runs", f"audit-{slug(subject.name)}-{slug(data.name)}")
        folder = (self.out or default).expanduser()
        results = run_audit(folder, subject, settings, sweep, self.features, data)
        print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")

    def _with_data(self, run: dict[str, Any] | None) -> "Audit":
        if self.data is not None:
            return self
        stored = run.get("source", {"data": run["settings"]["data"]}) if run else {"data": "digits"}
        forms = {"data_dir": Path, "test_data": Path, "ignore": tuple, "size": int}
        flags = {
            name: forms.get(name, str)(stored[name])
            for name in ("data", "label", *forms)
            if stored.get(name) and not getattr(self, name)
        }
        return dataclasses.replace(self, **flags)
