"""robust-jax audit."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from .._core.messages import InputError
from .flags import DataFlags, ScoringFlags, data_flags, named, own_flags


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audit(ScoringFlags):
    """Measure how much of what an encoder knows survives an attacker. Labels are optional."""

    model: Annotated[tyro.conf.Positional[tuple[str, ...]], named("MODEL [MODEL ...]")]
    """A run folder, hf:NAME, a Transformers or timm folder, file.py:function or
    package.module:function. The function takes no arguments and returns an encoder, a PyTorch
    module, or an object with encode, logits or both. Several models are compared."""
    data: Annotated[str | None, named("NAME|PATH")] = None  # type: ignore[assignment]
    """As for train. By default a run folder's own data, or else the digits."""
    out: Path | None = None
    """The folder for the results, by default runs/audit-MODEL-DATA. The same command resumes it."""
    norm: Literal["linf", "l2", "l1"] | None = None
    """The norm of the attacker's ball. By default a run folder's, or else linf."""
    radius: Annotated[tuple[str, ...] | None, named("R [R ...]")] = None
    """Its radii, as for train. One radius, or the default, is also tried at 0, half and twice."""
    quick: bool = False
    """At most 100,000 gradients: 500 examples, one radius, short attacks and no features."""
    thorough: bool = False
    """Several times the usual work: longer probes, and critics on 10,000 examples."""
    parts: Annotated[tuple[str, ...] | None, named("PART [PART ...]")] = None
    """Measure only some of: curve, search, accuracy, probe, certificates, ceiling, retained,
    baseline, critics, features and examples."""
    noise: float | None = None
    """Prove an L2 radius for the model smoothed by Gaussian noise of this standard deviation, in
    place of all else. It is the default for a run that was trained under noise."""
    top: int | None = None
    """How many of a search's nearest items count, by default 1."""
    similarity: Literal["cosine", "dot", "euclidean"] | None = None
    """What that search ranks by, by default cosine."""
    encoder: Literal["robust", "infomax", "original", "raw"] | None = None
    """Which of a run folder's encoders to audit, by default robust."""
    logits: Literal["numeric", "alphabetical", "none"] | None = None
    """The order of the classes of a model that does not name them: 1, 2, 10, or 1, 10, 2 as in
    torchvision. With none, its outputs are only codes. You are asked where it matters."""
    examples: int | None = None
    """The most test examples to score, by default 1000."""
    features: int | None = None
    """The most features to measure one by one, by default 16. Those that vary most are taken."""
    critic_steps: int | None = None
    """Training steps of each critic that measures information, by default 400."""
    head_steps: int | None = None
    """Training steps of each probe, by default 300."""
    batch_size: int | None = None
    """Examples at once, in probes, critics and attacks. Lower it if memory runs out. The most
    information that can be reported is its logarithm."""

    def run(self) -> None:
        from .._commands.audit.job import audit, distinct
        from .._commands.common import examples, frame
        from .._commands.common.subject import find
        from .._data.datasets import name_of

        self.check_counts()
        flags = own_flags(self)
        names, encoder = flags.pop("model"), flags.pop("encoder")
        if not names:
            raise InputError("Name the MODEL to audit, before the flags.")
        subjects = [find(name, encoder, self.size) for name in names]
        run = next((subject.run for subject in subjects if subject.run), None)
        given = data_flags(self._with_data(run))
        efforts = [name for name in ("quick", "thorough") if flags[name]]
        words = "audit", *distinct(subjects), name_of(given["data"]), *efforts, *(self.parts or ())
        words += ("noise", str(self.noise)) if self.noise else ()
        folder = frame.folder_for(flags.pop("out"), *words)
        data, subjects = examples.load(given, self.validate, folder, subjects)
        audit(subjects, data, folder, **flags)

    def _with_data(self, run: dict[str, Any] | None) -> "Audit":
        if self.data is not None:
            return self
        stored: dict[str, Any] = run["source"] if run else {"data": "digits"}
        if stored["data"] is None:
            raise InputError(f"{self.model[0]} was saved without its data. Name that with --data.")
        unset = (f.name for f in dataclasses.fields(DataFlags) if not getattr(self, f.name))
        return dataclasses.replace(self, **{name: stored[name] for name in unset if name in stored})
