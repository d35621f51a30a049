"""Hardening a trained model without labels, and scoring it before and after."""

import contextlib
import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ... import recipes
from ..._backend import lanes
from ..._backend.sizes import MOST_TO_TRAIN, at_once
from ..._core.callables import as_traced
from ..._core.messages import InputError, TrainingError, flag, note
from ..._core.settings import checked, declared
from ..._data import attacker, seen
from ..._data.dataset import Dataset
from ..._measures import pace, parts, smoothing, survey
from ..._measures.case import Case, Head, stage_key
from ..._measures.effort import EFFORTS
from ..._models import program
from ..._models.description import PROGRAM, describe_model, weights_path
from ..._models.load import load
from ..._models.save import digest, weights
from ..._pretrained.model import Pretrained, write_checkpoint
from ..._pytorch.model import TorchNetwork
from ..._store import claims
from ..._store.claims import RESULTS
from ..._store.files import PARTS, read_arrays, remove, write_arrays
from ..._training import objectives
from ..._training.adopted import adopt, with_weights
from ..._training.encoder import train_encoder
from ..._training.heads import Classifier, train_head
from ..._training.modules import Bound
from ..._training.optimizers import relative_adam
from ..._training.presets import get_preset, hardening_rate
from ..._training.settings import Design, Hardening, Training
from ..._training.statistics import updates_statistics
from ...nets import LinearHead
from ...recipes import Recipe, _parts
from ..common import attacked, classes, frame
from ..common.fitting import check, in_jax
from ..common.frame import Run
from ..common.live import Live
from ..common.subject import Subject
from .report import report, training

PUBLISHED = "hardened"  # The folder that Transformers or timm loads.
STATE = "hardened.safetensors"

_NAMES = "original", "robust"
_EFFORT = dataclasses.replace(EFFORTS["standard"], sample=256)


def harden(
    subject: Subject, data: Dataset, folder: Path, *, validate: bool, seed: int, **flags: Any
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    asked, draws = parts.named(flags.pop("parts")), flags.pop("draws")
    wanted = parts.chosen("hardening", asked, bool(data.labels))
    recipe = _recipe(data, folder, **flags)
    if noise := recipe.settings["noise"]:
        smoothing.check_reach(recipe.settings | {"draws": draws})
        wanted = parts.SMOOTHED
    data = recipe.data
    subject = in_jax(subject, data)
    ready = check(subject, data, "none")
    original = adopt(subject.encode, data.x_train[:8])
    recipe = _suiting(recipe, original, folder)
    settings = {"validate": validate, "seed": seed, "from": subject.name, "parts": asked}
    settings["draws"] = draws
    settings["weights_sha256"] = digest(original.variables["params"])
    recipe, extra = frame.resumed(folder, recipe, settings)

    heads = _heads_of(recipe)
    model = describe_model(original.module, heads, data.shape, data, any_network=True)  # type: ignore[arg-type]
    model["units"] = attacker.units(recipe.settings, data)
    extra |= {"model": model, "source": data.source}
    # Now, so that a model that cannot be stored is refused before it is trained.
    programs = program.to_store(original, data.x_train, model)
    like = subject.encode if model["network"] == PROGRAM else None
    with frame.claimed(folder, recipe.settings | settings, **extra) as run:
        own_labels = None if noise else _own_labels(subject, ready, data)
        job = _Job(run, recipe, original, ready, like, own_labels, wanted)
        if not all(weights_path(folder, name).is_file() for name in _NAMES):
            remove(folder, RESULTS, PARTS)  # They would describe weights that are gone.
            job.announce()
            job.train(programs)
        remove(folder, "checkpoint-*.npz")
        trained = read_arrays(weights_path(folder, "robust"))
        where = _hand_back(original, trained["encoder"], data, folder)
        keys = "accuracy", "information", "examples"
        results = frame.concluded(run, data.caveats, job.measure, *keys)
        shown = [training(trained["history"]["loss"])]
        if "examples" in wanted:
            hardened = load(folder, like=job.like)
            shown.append(attacked.of_a_run(hardened, data, recipe.ball, run.settings))
        page = report(results, *shown)
        page.write(folder)
    page.show(folder, job.printed)
    if where:
        print(where)
    if where and noise and data.labels:
        print("They lack the head and the noise. rj.load, encode and export give what was proved.")


def _heads_of(recipe: Recipe) -> dict[str, nn.Module]:
    names = ("linear",) if recipe.settings["noise"] else ("linear", "probe")
    return dict.fromkeys(names if recipe.data.labels else (), LinearHead(recipe.data.classes))


def _own_labels(subject: Subject, ready: Subject, data: Dataset) -> np.ndarray | None:
    """If the model's outputs are plainly logits, the test labels as it numbers them."""
    if not (data.labels and subject.either) or subject.earlier:
        return None
    with contextlib.suppress(InputError):  # An audit would ask. Here it only adds a row.
        if classes.gives_logits(subject, encode := as_traced(ready.encode), data, None):
            count = jax.eval_shape(encode, data.x_test[:2]).shape[1]
            named = dataclasses.replace(
                subject, labels=classes.labels_of(subject, count, data, None)
            )
            return classes.in_its_classes(named, data).y_test
    return None


def _hand_back(original: Bound, variables: Any, data: Dataset, folder: Path) -> str | None:
    """Writes the weights in the form that the model came in, and says where."""
    if isinstance(original, Pretrained):
        if not (folder / PUBLISHED / "model.safetensors").is_file():
            hardened = dataclasses.replace(original.trained_on(data.shape), variables=variables)
            write_checkpoint(hardened, folder / PUBLISHED)
        return f"The weights, for Transformers or timm, are in {folder / PUBLISHED}"
    if isinstance(original.module, TorchNetwork):
        if not (folder / STATE).is_file():
            original.module.filled(variables).save_weights(folder / STATE)
        return f"The weights, for your module's load_state_dict, are in {folder / STATE}"
    return None


def _recipe(data: Dataset, folder: Path, recipe: str | None, **flags: Any) -> Recipe:
    given = checked(declared(Hardening), {name: flags.pop(name) for name in declared(Hardening)})
    flags["objective"] = flags["objective"] or objectives.default("hardening", data.shape)
    wrong = {name: flags[name] is not None for name in declared(Design)}
    for name in _parts.OF_OBJECTIVES:
        hardening = (objectives.named(user).hardens for user in objectives.users(name))
        wrong[name] = flags[name] is not None and not any(hardening)
    wrong["objective"] = not objectives.named(flags["objective"]).hardens
    wrong["preset"] = flags["preset"] != "cpu"
    for name in filter(wrong.get, wrong):
        raise InputError(f"{flag(name)} is for an encoder that starts from scratch, not --from.")
    usual = {"examples": Hardening.examples}
    defaults = {name: value for name, value in usual.items() if name not in given}
    given |= frame.with_stored(folder, "train", defaults)
    found = recipes.get(recipe, data.first_tests(given["examples"]), **flags)
    if not found.settings["radius"]:
        raise InputError("--radius needs a value above 0, or there is no attack to harden against.")
    settings, unchosen = found.settings | given, found.defaults | {*defaults}
    return dataclasses.replace(found, settings=settings, defaults=unchosen)


def _suiting(recipe: Recipe, model: Bound, folder: Path) -> Recipe:
    """With the defaults that depend on the model."""
    given, usual = recipe.settings, get_preset("cpu", 1, hardening=True)
    x = recipe.data.x_test
    # The weights' gradient, and the original's codes, take as much again.
    filling = at_once(as_traced(model), x, usual.batch_size, MOST_TO_TRAIN, copies=2)
    batch = min(given["batch_size"] or filling, len(recipe.data.x_train))
    updating = updates_statistics(model, given["steps"], batch, given["update_statistics"])
    found = {
        "update_statistics": updating,
        "learning_rate": hardening_rate(given["steps"], updating),
    }
    if filling != usual.batch_size and not claims.begun(folder):
        found["batch_size"] = filling
    defaults = {name: value for name, value in found.items() if given.get(name) is None}
    settings = given | frame.with_stored(folder, "train", defaults)
    return dataclasses.replace(recipe, settings=settings, defaults=recipe.defaults | {*defaults})


@dataclasses.dataclass
class _Job:
    """`subject` is the original, ready to be measured. `like` is for `load`."""

    run: Run
    recipe: Recipe
    original: Bound
    subject: Subject
    like: Any
    own_labels: np.ndarray | None
    wanted: frozenset[str]
    printed: list[str] = dataclasses.field(default_factory=list)

    def _case(self, name: str, encode: Any = None) -> Case:
        """Without `encode`, it has the original's weights."""
        data, original = self.recipe.data, as_traced(self.subject.encode)
        if encode is not None:
            encode = check(dataclasses.replace(self.subject, encode=encode), data, "none").encode
        usual = get_preset("cpu", len(data.x_train)).head_steps
        raw = {"head": LinearHead(data.classes), "steps": min(usual, 4 * self.recipe.head["steps"])}
        heads: dict[str, Head | None] = {}
        if self.own_labels is not None:
            heads["model"] = Head(encode or original, y=self.own_labels)
        heads |= dict.fromkeys(_heads_of(self.recipe))
        leading = ("linear" if self.own_labels is None else "model",) if data.labels else ()
        return Case(
            name,
            encode or original,
            data,
            self.run.settings,
            _EFFORT.suiting(self.subject.costly),
            main=name == "robust",
            folder=self.run.folder,
            heads=heads,
            first=leading if name == "robust" else (),
            sampled=("probe",),
            probing=self.recipe.head,
            baseline=self.recipe.head | raw,
            original=original,
            parts=self.wanted,
            ours=self.subject.ours and self.like is None,
            searched=self.own_labels is None or "search" in (self.run.settings["parts"] or ()),
        )

    def announce(self) -> None:
        settings, cases = self.recipe.settings, [*map(self._case, _NAMES)]
        batch = settings["batch_size"] or get_preset("cpu", 1, hardening=True).batch_size
        # A step takes the weights' gradient too, and the original's codes.
        attacking = 0 if settings["noise"] else settings["attack_steps"]
        gradients = settings["steps"] * batch * (attacking + 2)
        for case in (case for case in cases if "probe" in case.heads):
            case.heads["probe"] = Head(case.encode)  # It trains on clean codes alone.
        found = pace.timed(cases[0].encode, self.recipe.data.x_test)
        advice = "Fewer --steps or --examples, a smaller --size or an accelerator take less."
        plan = [pace.Part("hardening", gradients), *survey.plan(cases)]
        pace.announce(self.subject.name, found, plan, advice)

    def train(self, programs: dict[str, np.ndarray] | None) -> None:
        run, data, settings = self.run, self.recipe.data, self.run.settings
        if (checkpoint := run.folder / "checkpoint-encoder.npz").is_file():
            note(f"Taking up the run in {run.folder} where it stopped.")
        options = _parts.picked(settings, Training) | _parts.own_options(settings)
        if self.subject.earlier:  # Those releases augmented only for the heads.
            options["augment"] = False
        try:
            trained = train_encoder(
                stage_key(settings["seed"], "encoder"),
                data.x_train,
                self.recipe.training_ball,
                encoder=self.original,
                optimizer=relative_adam(settings["learning_rate"], settings["steps"]),
                progress=run.progress("hardening"),
                checkpoint=checkpoint,
                **options,
            )
        except TrainingError as error:
            raise frame.stopped(run, error, checkpoint.name) from None
        heads = self._heads(with_weights(self.original, trained.variables))
        seen.write(run.folder, [seen.Seen.of_data(data), *self.subject.seen])
        if programs:
            write_arrays(run.folder / program.FILE, programs)
        both: Any = (self.original.variables, {}), (trained.variables, trained.history)
        for name, (variables, history) in zip(_NAMES, both, strict=True):
            stored = program.arguments(variables) if self.like is not None else variables
            write_arrays(weights_path(run.folder, name), weights(stored, history, heads[name]))

    def _heads(self, hardened: Any) -> dict[str, Any]:
        if not (data := self.recipe.data).labels:
            return {name: {} for name in _NAMES}
        before, after = self._case("original"), self._case("robust", hardened)
        if self.run.settings["noise"]:
            return {case.name: {"linear": self._under_noise(case)} for case in (before, after)}
        head = LinearHead(data.classes)
        examples = before.encode, before.train, data.y_train[: len(before.train)]
        probe = train_head(
            before.key("head"), *examples, None, head=head, steps=1, clean_steps=1000
        )

        # In those releases --batch-size could only lower a probe's.
        size = min(_EFFORT.head["batch_size"], self.run.settings["batch_size"] or math.inf)
        earlier = {"batch_size": size} if self.subject.earlier else {}

        def linear(case: Case) -> Classifier:
            bar = self.run.progress(f"{case.name}: linear head")
            path = self.run.folder / f"checkpoint-{case.name}-linear.npz"
            return case.probe(head, bar, checkpoint=path, **earlier)

        jobs = [lanes.Job(functools.partial(linear, case)) for case in (before, after)]
        with lanes.in_order(jobs, before.ours) as trained:
            return {name: {"linear": next(trained), "probe": probe.logits} for name in _NAMES}

    def _under_noise(self, case: Case) -> Classifier:
        path = self.run.folder / f"checkpoint-{case.name}-linear.npz"
        bar = self.run.progress(f"{case.name}: head")
        return smoothing.head_under_noise(case, LinearHead(case.data.classes), bar, checkpoint=path)

    def measure(self) -> dict[str, Any]:
        """Scores the weights as they load from disk, so the figures are those of what was saved."""
        folder = self.run.folder
        cases = self._case("original"), self._case("robust", load(folder, like=self.like).encode)
        for case in cases:
            for head in _heads_of(self.recipe):
                model = load(folder, encoder=case.name, head=head, like=self.like)
                logits: Any = model.smoothed.base if model.smoothed else model.logits
                case.heads[head] = Head(dataclasses.replace(logits.unchecked, encode=case.encode))

        def found() -> dict[str, Any]:
            return {"accuracy": {}} | survey.stored(cases)

        live = Live(self.run, self.recipe.data.caveats, found, report)
        survey.measure_all(cases, self.run.progress("scoring"), live)
        self.printed = live.printed
        return found()
