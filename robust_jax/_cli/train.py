"""robust-jax train."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from .._core.messages import InputError, flag
from .._core.settings import declared
from .._training import objectives
from .._training.settings import OF_A_RUN, Hardening
from .flags import ScoringFlags, as_overrides, data_flags, named, own_flags

_Settings: Any = as_overrides(*OF_A_RUN, Hardening, more=objectives.flags())


@dataclasses.dataclass(frozen=True)
class _Run(ScoringFlags):
    out: Path | None = None
    """The run folder, by default runs/DATA, or runs/hardened-MODEL-DATA. The same command resumes
    it; others are refused."""
    norm: Literal["linf", "l2", "l1"] | None = None
    """The norm of the attacker's ball, by default linf, or with --noise l2."""
    radius: Annotated[str | None, named("R")] = None
    """Its radius, such as 8/255: on pixels in [0, 1], and otherwise in the data's own units. For a
    table, 0.1sd counts each column's standard deviations. Under linf there is a default."""
    recipe: Annotated[str | None, named("NAME")] = None
    """The tuning of a named data set, such as fashion-mnist, for any data. It gives the defaults
    of the radius and of the flags below. A named data set gets its own."""
    preset: Literal["cpu", "paper"] = "cpu"
    """Network sizes and budgets. paper follows Zhu et al. (2020) and needs an accelerator."""
    objective: Annotated[str | None, named("|".join(objectives.OBJECTIVES))] = None
    """What the robust encoder maximises. By default neighbour, or under --preset paper local,
    which is the authors' code."""
    teacher: Annotated[str | None, named("MODEL")] = None
    """An encoder, named as for audit, whose codes tell the neighbour objective what is alike."""
    start: Annotated[str | None, tyro.conf.arg(name="from", metavar="MODEL")] = None
    """Harden this model, named as for audit, and compare it before and after."""
    parts: Annotated[tuple[str, ...] | None, named("PART [PART ...]")] = None
    """Measure only some of: accuracy, retained, baseline and examples; certificates, curve and
    critics; or with --from, search and drift."""


@dataclasses.dataclass(frozen=True)
class Train(_Settings, _Run):
    """Train a robust encoder without labels, or harden a trained one, and score it under attack."""

    def run(self) -> None:
        from .._commands.common import examples, frame
        from .._commands.common.subject import find
        from .._data.datasets import name_of
        from .._measures import smoothing

        self.check_counts()
        flags = own_flags(self)
        start, teacher = flags.pop("start"), flags.pop("teacher")
        if start and teacher:
            raise InputError("A model from --from is its own teacher. Leave --teacher out.")
        for name in () if start else (*declared(Hardening), "noise", "draws"):
            if flags.pop(name) is not None:
                raise InputError(
                    f"{flag(name)} is for hardening. Add --from MODEL, or leave it out."
                )
        if start and flags.pop("branches") is not None:
            raise InputError("Hardening does not branch. Give --branches to an audit of its run.")
        flags |= smoothing.threat(flags)
        flags["norm"] = flags["norm"] or "linf"
        name = start or teacher
        models = [find(name, size=self.size)] if name else []
        words = ["smoothed" if self.noise else "hardened", models[0].name] if start else []
        folder = frame.folder_for(flags.pop("out"), *words, name_of(self.data))
        data, models = examples.load(data_flags(self), self.validate, folder, models)
        if start:
            from .._commands.harden.job import harden

            harden(models[0], data, folder, **flags)
        else:
            from .._commands.train.job import train

            train(data, next(iter(models), None), folder, **flags)
