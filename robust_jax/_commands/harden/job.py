"""Hardening a trained model without labels, and scoring it before and after."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ... import recipes
from ..._callables import as_traced, in_batches
from ..._checks import check_count, check_positive, check_seed
from ..._data import seen
from ..._data.dataset import Dataset
from ..._messages import Doubt, InputError, TrainingError, note
from ..._models import program
from ..._models.description import describe_model, weights_path
from ..._models.load import load
from ..._models.save import digest, weights
from ..._pretrained.model import Pretrained, write_checkpoint
from ..._store.claims import RESULTS
from ..._store.files import read_arrays, remove, write_arrays
from ..._training.adopted import adopt, with_weights
from ..._training.encoder import train_encoder
from ..._training.heads import train_head
from ..._training.modules import Bound
from ..._training.optimizers import relative_adam
from ..._training.presets import get_preset, hardening_rate
from ...nets import LinearHead
from ...recipes import Recipe
from .. import attacked, frame, pace, stages
from ..effort import EFFORTS
from ..frame import Run
from ..gauge import Gauge
from ..subject import Subject, check
from .report import summary, write_report

PUBLISHED = "hardened"  # The folder that Transformers or timm loads.

_EFFORT = EFFORTS["standard"]
_OVERSHOOT = 1.0
_NAMES = "original", "robust"
_UNUSED = "network", "width", "beta", "neighbours", "temperature"
_OFF = "steady", "clean_critic"
_GUESS = 100  # Gradients for an example's robust accuracy.


def harden(
    subject: Subject,
    data: Dataset,
    folder: Path,
    *,
    validate: bool,
    seed: int,
    recipe: str | None,
    examples: int | None,
    learning_rate: float | None,
    **parts: Any,
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    check_seed("--seed", seed)
    steps = parts["steps"] or get_preset("cpu", 1, hardening=True).steps
    usual = {"examples": _EFFORT.examples, "learning_rate": hardening_rate(steps)}
    given = {"examples": examples, "learning_rate": learning_rate}
    defaults = frame.with_stored(
        folder, "train", {n: v for n, v in usual.items() if given[n] is None}
    )
    settings: dict[str, Any] = given | defaults | {"validate": validate, "seed": seed}
    check_count("--examples", settings["examples"], least=8)
    data = data.first_tests(settings["examples"])
    chosen = _recipe(recipe, data, parts)
    check_positive("--learning-rate", settings["learning_rate"])
    checked = check(subject, data, "none")
    original = adopt(subject.encode, data.x_train[:8])
    settings |= {"from": subject.name, "weights_sha256": digest(original.variables["params"])}
    chosen, extra = frame.resumed(folder, chosen, settings)
    extra["defaults"] += defaults

    heads = dict.fromkeys(("linear", "probe") if data.labels else (), LinearHead(data.classes))
    model = describe_model(original.module, heads, data.shape, data, any_network=True)  # type: ignore[arg-type]
    model["units"] = data.deviations if chosen.settings["scale"] == "sd" else None
    # Now, so that a model that cannot be stored is refused before it is trained.
    programs = program.traced(original, data.shape) if model["network"] == "program" else None
    # The tables mark masked gradients themselves.
    quiet = warnings.catch_warnings(action="ignore", category=Doubt)
    claim = frame.claimed(
        folder, chosen.settings | settings, model=model, source=data.source, **extra
    )
    with claim as run, quiet:
        job = _Job(run, chosen, original, checked, subject.encode if programs else None)
        if not all(weights_path(folder, name).is_file() for name in _NAMES):
            remove(folder, RESULTS, frame.PARTS)  # They would describe weights that are gone.
            job.announce()
            job.train(programs)
        remove(folder, "checkpoint-*.npz")
        if (
            isinstance(original, Pretrained)
            and not (folder / PUBLISHED / "model.safetensors").is_file()
        ):
            variables = read_arrays(weights_path(folder, "robust"))["encoder"]
            hardened = dataclasses.replace(original.trained_on(data.shape), variables=variables)
            write_checkpoint(hardened, folder / PUBLISHED)
        results = frame.concluded(
            run, chosen.data.caveats, job.measure, "accuracy", "information", "examples"
        )
        loaded = load(folder, like=job.like)
        logits, y = (loaded.logits, data.y_test) if data.labels else (None, None)
        key = stages.key(run, "examples")
        found = attacked.find(key, loaded.encode, logits, data.x_test, y, chosen.ball)
        history = read_arrays(weights_path(folder, "robust"))["history"]
        write_report(folder, results, history["loss"], attacked.view(found, data, data.labels))
    print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")
    if isinstance(original, Pretrained):
        print(f"The weights, for Transformers or timm, are in {folder / PUBLISHED}")


def _recipe(name: str | None, data: Dataset, parts: dict[str, Any]) -> Recipe:
    """A named recipe's tuning is for training from scratch, so only its attack and mirror count."""
    own = {part: parts.pop(part) for part in (*_UNUSED, *_OFF)}
    own |= {"objective": parts.pop("objective") not in (None, "distil") or None}
    own |= {"preset": parts.pop("preset") != "cpu" or None}
    if wrong := [part for part, value in own.items() if value is not None]:
        raise InputError(f"--{wrong[0]} is for an encoder that starts from scratch, not --from.")
    preset = get_preset("cpu", len(data.x_train), hardening=True)
    usual = {n: getattr(preset, n) for n in ("steps", "attack_steps", "step_fraction")}
    usual |= {n: getattr(_EFFORT, n) for n in ("head_steps", "critic_steps")}
    usual |= {"overshoot": _OVERSHOOT, "augment": False}
    recipe = recipes.get(name, data, **parts)
    chosen = {part: value for part, value in usual.items() if parts[part] is None}
    recipe = recipe.replace(
        objective="distil", **chosen, **dict.fromkeys(_UNUSED) | dict.fromkeys(_OFF, False)
    )
    if not recipe.settings["radius"]:
        raise InputError("--radius needs a value above 0, or there is no attack to harden against.")
    return recipe


@dataclasses.dataclass
class _Job:
    """`subject` is the original, ready to be measured. `like` is for `load`."""

    run: Run
    recipe: Recipe
    original: Bound
    subject: Subject
    like: Any

    def announce(self) -> None:
        settings, data = self.recipe.settings, self.recipe.data
        batch = settings["batch_size"] or get_preset("cpu", 1, hardening=True).batch_size
        codes, tests = min(len(data.x_train), _EFFORT.train or 0), len(data.x_test)
        # A step takes the weights' gradient too, and the original's codes.
        parts = [("hardening", settings["steps"] * batch * (settings["attack_steps"] + 2), False)]
        parts.append(("clean codes", codes + tests, False))
        parts.append(
            (
                "retained information",
                2 * _EFFORT.retained_cost(settings["critic_steps"], tests),
                False,
            )
        )
        if data.labels:
            parts.append(
                ("training the heads", 2 * _EFFORT.head_cost(settings["head_steps"]), False)
            )
            parts.append(("attacking the heads", 3 * _GUESS * tests, True))
        seconds = pace.seconds_per_gradient(as_traced(self.subject.encode), data.x_test)
        advice = "Fewer --steps or --examples, a smaller --size or an accelerator take less."
        pace.announce(self.subject.name, seconds, parts, advice)  # type: ignore[arg-type]

    def _gauge(self, name: str, encode: Any) -> Gauge:
        if name == "robust":
            encode = check(
                dataclasses.replace(self.subject, encode=encode), self.recipe.data, "none"
            ).encode
        return Gauge(self.run, as_traced(encode), self.recipe, _EFFORT.suiting(self.subject.costly))

    def train(self, programs: dict[str, np.ndarray] | None) -> None:
        run, recipe, settings = self.run, self.recipe, self.run.settings
        if (checkpoint := run.folder / "checkpoint-encoder.npz").is_file():
            note(f"Taking up the run in {run.folder} where it stopped.")
        options = "steps", "batch_size", "attack_steps", "step_fraction", "mirror", "bfloat16"
        try:
            trained = train_encoder(
                stages.key(run, "encoder"),
                recipe.data.x_train,
                recipe.training_ball,
                encoder=self.original,
                optimizer=relative_adam(settings["learning_rate"], settings["steps"]),
                progress=run.progress("hardening"),
                checkpoint=checkpoint,
                **{name: settings[name] for name in options},
            )
        except TrainingError as error:
            raise stages.stopped(run, error, checkpoint.name) from None
        before = self._gauge("original", self.subject.encode)
        after = self._gauge("robust", with_weights(self.original, trained.variables))
        heads: dict[str, Any] = {name: {} for name in _NAMES}
        if recipe.data.labels:
            head, key = LinearHead(recipe.data.classes), stages.key(run, "head")
            for name, gauge in zip(_NAMES, (before, after), strict=True):
                gauge.codes(run.progress(f"{name}: clean codes"))
                path = run.folder / f"checkpoint-{name}-linear.npz"
                heads[name]["linear"] = gauge.probe(
                    head, run.progress(f"{name}: linear head"), path
                )
            plain: dict[str, Any] = {"steps": 1, "clean_steps": 1000}
            probe = train_head(key, before.encode, *before.train, None, head=head, **plain).logits
            heads = {name: own | {"probe": probe} for name, own in heads.items()}
        seen.write(run.folder, [seen.Seen.of_data(recipe.data), *self.subject.seen])
        if programs:
            write_arrays(run.folder / program.FILE, programs)
        both: Any = (self.original.variables, {}), (trained.variables, trained.history)
        for name, (variables, history) in zip(_NAMES, both, strict=True):
            stored = {"params": variables["params"]} if programs else variables
            write_arrays(weights_path(run.folder, name), weights(stored, history, heads[name]))

    def measure(self) -> dict[str, Any]:
        """Scores the weights as they load from disk, so the figures are those of what was saved."""
        run, data = self.run, self.recipe.data
        found: dict[str, Any] = {"accuracy": {}, "information": {}}
        codes = {}
        for name in _NAMES:
            opened: Any = functools.partial(load, run.folder, encoder=name, like=self.like)
            gauge = self._gauge(
                name, self.subject.encode if name == "original" else opened().encode
            )
            for head in ("linear", "probe") if data.labels else ():
                logits = dataclasses.replace(
                    opened(head=head).logits.unchecked, encode=gauge.encode
                )
                work = functools.partial(_accuracy, gauge, logits, f"{name}: {head} under attack")
                found["accuracy"].setdefault(name, {})[head] = run.once(f"{name}-{head}", work)
            work = functools.partial(_retained, gauge, f"{name}: information")
            found["information"][name] = run.once(name, work)
            codes[name] = in_batches(gauge.encode, gauge.tests).astype(np.float64)
        raw = functools.partial(gauge.baseline, LinearHead(data.classes))
        moved = np.mean((codes["robust"] - codes["original"]) ** 2, axis=0).sum()
        return found | {
            "baseline": run.once("baseline", raw),
            "drift": moved / codes["original"].var(axis=0).sum(),
            "examples": {"train": len(data.x_train), "test": len(data.x_test)},
        }


def _accuracy(gauge: Gauge, logits: Any, label: str) -> dict[str, Any]:
    return gauge.accuracy(logits, gauge.run.progress(label))[0]


def _retained(gauge: Gauge, label: str) -> dict[str, Any]:
    return gauge.retained(gauge.run.progress(label))
