"""robust-jax train."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import tyro

from .._messages import InputError, flag
from .flags import DataFlags, data_flags, named, own_flags


def _switch(words: list[str]) -> bool:
    if (said := " ".join(words).lower()) not in ("", "yes", "no", "true", "false"):
        raise ValueError(f"It takes yes, no or nothing, not {said!r}.")
    return said not in ("no", "false")


_SWITCH = tyro.constructors.PrimitiveConstructorSpec(
    nargs="*",
    metavar="[yes|no]",
    instance_from_str=_switch,
    is_instance=lambda value: isinstance(value, bool | None),
    str_from_instance=lambda value: ["by-recipe"],
)


@dataclasses.dataclass(frozen=True)
class Train(DataFlags):
    """Train a robust encoder without labels, or harden a trained one, and score it under attack."""

    validate: bool = False
    """Score on the last sixth of the training set, not the test set. Use it to choose settings."""
    out: Path | None = None
    """The run folder, by default runs/DATA. The same command resumes it; others are refused."""
    norm: Literal["linf", "l2", "l1"] = "linf"
    """The norm of the attacker's ball."""
    radius: Annotated[str | None, named("R")] = None
    """Its radius, such as 8/255: on pixels in [0, 1], and otherwise in the data's own units. For a
    table, 0.1sd counts each column's standard deviations. Under linf there is a default."""
    bounds: Annotated[tuple[str, ...] | None, named("LOW HIGH|none")] = None
    """The range that attacked inputs stay in. By default 0 1 for pixels, and none otherwise."""
    seed: int = 0
    """Seeds weights, batches and attacks."""
    recipe: Annotated[str | None, named("NAME")] = None
    """The tuning of a named data set, such as fashion-mnist, for any data. It gives the defaults
    of the radius and of the flags below. A named data set gets its own."""
    preset: Literal["cpu", "paper"] = "cpu"
    """Network sizes and budgets. paper follows Zhu et al. (2020) and needs an accelerator."""
    objective: Annotated[str | None, named("NAME")] = None
    """What the robust encoder maximises, such as neighbour (the default for cpu), local (the
    authors' code, and the default for paper), worst_case, certified or supervised."""
    beta: float | None = None
    """The weight of vulnerability in the local and worst_case objectives, 1 by default."""
    clean_critic: Annotated[bool | None, _SWITCH] = None
    """Let the local objective's critic read the clean image, and not the attacked one as in the
    authors' code. It gives a more robust encoder."""
    neighbours: int | None = None
    """How many of an input's nearest the neighbour objective may pair it with."""
    temperature: float | None = None
    """What divides the cosines in that objective's loss."""
    steady: Annotated[bool | None, _SWITCH] = None
    """Take colour photographs for neighbours whatever their crop, mirror and colours."""
    network: Annotated[str | None, named("NAME")] = None
    """The encoder, such as baseline-h (the default for images), mlp (for the rest) or resnet-18."""
    width: int | None = None
    """Channels of the encoder's first convolution."""
    steps: int | None = None
    """Training steps of each encoder."""
    head_steps: int | None = None
    """Training steps of each head."""
    critic_steps: int | None = None
    """Training steps of each critic that measures information."""
    batch_size: int | None = None
    """Examples at once, in training, critics and attacks. Lower it if memory runs out. The most
    information that can be reported is its logarithm."""
    overshoot: float | None = None
    """The radius that the encoders train at, over the radius that is tested."""
    mirror: Annotated[bool | None, _SWITCH] = None
    """Flip half the training images left to right. --mirror no turns a recipe's off."""
    augment: Annotated[bool | None, _SWITCH] = None
    """Shift, turn and recolour the training images a little. --augment no turns a recipe's off."""
    attack_steps: int | None = None
    """Steps of the training attack."""
    step_fraction: float | None = None
    """Its step, as a fraction of the radius."""
    pgd_steps: int | None = None
    """Steps of the PGD that is reported beside robust accuracy."""
    pgd_step_size: float | None = None
    """Its step, in the radius's units."""
    bfloat16: bool = False
    """Train the encoders in bfloat16, on hardware that has it. Scoring stays in float32."""

    teacher: Annotated[str | None, named("MODEL")] = None
    """An encoder, named as for audit, whose codes tell the neighbour objective what is alike."""
    start: Annotated[str | None, tyro.conf.arg(name="from", metavar="MODEL")] = None
    """Harden this model, named as for audit, and compare it before and after."""
    learning_rate: float | None = None
    """With --from, the peak size of a step, relative to the weights that it changes."""
    examples: int | None = None
    """With --from, the most test examples to score, by default 1000."""

    def run(self) -> None:
        from .._commands import examples, frame
        from .._commands.subject import find
        from .._data.datasets import name_of

        flags = own_flags(self)
        start, teacher = flags.pop("start"), flags.pop("teacher")
        if start and teacher:
            raise InputError("A model from --from is its own teacher. Leave --teacher out.")
        for name in () if start else ("learning_rate", "examples"):
            if flags.pop(name) is not None:
                raise InputError(
                    f"{flag(name)} is for hardening. Add --from MODEL, or leave it out."
                )
        name = start or teacher
        models = [find(name, size=self.size)] if name else []
        words = ["hardened", models[0].name] if start else []
        folder = frame.folder_for(flags.pop("out"), *words, name_of(self.data))
        data, models = examples.load(data_flags(self), self.validate, folder, models)
        if start:
            from .._commands.harden.job import harden

            harden(models[0], data, folder, **flags)
        else:
            from .._commands.train.job import train

            train(data, next(iter(models), None), folder, **flags)
