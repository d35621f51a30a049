"""The main job: a robust encoder beside a baseline, from training to the report."""

import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from ... import recipes
from ..._backend import lanes
from ..._backend.batches import FEW, in_batches, remember
from ..._backend.sizes import at_once
from ..._core.callables import Encode, Traced, as_traced
from ..._core.messages import InputError, TrainingError, note
from ..._core.threat import in_jax_floats
from ..._data import attacker, seen
from ..._data.dataset import Dataset
from ..._measures import parts, survey
from ..._measures.case import Case, Head, stage_key
from ..._measures.effort import OF_TRAINING
from ..._models.description import build, describe_model, weights_path
from ..._models.load import ENCODERS, VALIDATION, headline, load, read_run, validation
from ..._models.save import weights
from ..._store.claims import RESULTS
from ..._store.files import PARTS, read_arrays, remove, write_arrays, write_json
from ..._training import objectives
from ..._training.encoder import TrainedEncoder, train_encoder
from ..._training.heads import train_head
from ...nets import LinearHead, MLPHead
from ...recipes import Recipe
from ...recipes._parts import belongs_elsewhere
from ..common import attacked, frame
from ..common.fitting import check
from ..common.frame import Run
from ..common.live import Live
from ..common.subject import Subject
from .headline import error_of, has_its_own_encoder, trial_scores
from .report import report, stored

_HEADS = "mlp", "linear", "mlp_standard", "linear_standard"


def train(
    data: Dataset,
    teacher: Subject | None,
    folder: Path,
    *,
    validate: bool,
    seed: int,
    recipe: str | None,
    branches: int | None,
    **flags: Any,
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    asked = parts.named(flags.pop("parts"))
    wanted = parts.chosen("train", asked, bool(data.labels))
    chosen = recipes.get(recipe, data, **flags)
    if objectives.named(name := chosen.settings["objective"]).hardens:
        raise InputError(f"--objective {name} hardens a trained model. Name it with --from.")
    if teacher and not objectives.named(name).takes("teacher"):
        raise belongs_elsewhere("teacher")
    teacher = teacher and check(teacher, data, "none")
    settings = {
        "validate": validate,
        "seed": seed,
        "teacher": teacher and teacher.name,
        "parts": asked,
        "branches": branches,
    }
    chosen, extra = frame.resumed(folder, chosen, settings)
    baseline = chosen.replace(**objectives.named(chosen.settings["objective"]).baseline)

    mlp, linear = chosen.mlp, LinearHead(data.classes)
    heads = {name: mlp if name.startswith("mlp") else linear for name in _HEADS if data.labels}
    model = describe_model(chosen.encoder["encoder"], heads, data.shape, data)
    model["units"] = attacker.units(chosen.settings, data)
    extra |= {"model": model, "source": data.source}
    with frame.claimed(folder, chosen.settings | settings, **extra) as run:
        done = [name for name in ENCODERS if weights_path(folder, name).is_file()]
        if done or any(folder.glob("checkpoint-*.npz")):
            note(f"Taking up the run in {folder} where it stopped.")
        else:
            note(f"Training on {data.name}, in {folder}.")
        for name in done:
            load(folder, encoder=name)  # A damaged file should stop the run now, not later.
        if len(done) < len(ENCODERS):
            remove(folder, RESULTS, PARTS)  # They would describe weights that are gone.
        recipes_of = dict(zip(ENCODERS, (chosen, baseline), strict=True))
        _train(run, {name: own for name, own in recipes_of.items() if name not in done}, teacher)
        remove(folder, "checkpoint-*.npz")

        printed: list[str] = []
        measure = functools.partial(_measure, run, chosen, wanted, printed)
        keys = "accuracy", "information", "examples"
        results, shown = frame.concluded(run, chosen.data.caveats, measure, *keys), []
        if "examples" in wanted:
            robust = load(folder)
            shown.append(attacked.of_a_run(robust, data, robust.ball, run.settings))
        page = report(results, *shown)
        page.write(folder)
    page.show(folder, printed)


def _train(run: Run, lacking: dict[str, Recipe], teacher: Subject | None) -> None:
    # The networks are those of run.json, since their default sizes may have changed.
    model = read_run(run.folder)["model"]
    options: dict[str, Any] = {
        name: own.encoder | {"encoder": build(model)} for name, own in lacking.items()
    }
    if teacher and "robust" in lacking:
        options["robust"]["teacher"] = _with_its_codes(run, teacher, lacking["robust"].data)
    encoders: dict[str, TrainedEncoder] = {}

    def encoder(name: str) -> None:
        encoders[name] = train_encoder(
            stage_key(run.settings["seed"], "encoder"),
            lacking[name].data.x_train,
            lacking[name].training_ball,
            progress=run.progress(f"{name}: encoder"),
            checkpoint=run.folder / f"checkpoint-{name}-encoder.npz",
            **options[name],
        )

    def heads(name: str) -> dict[str, Any]:
        return _heads(run, name, lacking[name], encoders[name].encode, model["heads"])

    def trial(name: str) -> dict[str, float]:
        if name != "robust" or not model["heads"]:
            return {}
        rivals = {kind: build(model["heads"][kind]) for kind in _HEADS[:2]}
        encode = None if has_its_own_encoder(options[name]) else encoders[name].encode
        return trial_scores(run, lacking[name], options[name], encode, rivals)

    jobs: list[lanes.Job] = []
    for name in lacking:
        trained = [len(jobs)]
        # A trial encoder shares the robust one's program, so the baseline fills the wait for that.
        waiting = [3] if has_its_own_encoder(options[name]) and len(lacking) > 1 else trained
        for work, after in ((encoder, []), (heads, trained), (trial, waiting)):
            jobs.append(lanes.Job(functools.partial(work, name), after))
    name = "robust"
    try:
        with lanes.in_order(jobs, together=not teacher) as results:
            for name, recipe in lacking.items():
                _, trained_heads, scores = itertools.islice(results, 3)
                if name == "robust":
                    _write_records(run, recipe.data, scores, teacher)
                arrays = weights(encoders[name].variables, encoders[name].history, trained_heads)
                write_arrays(weights_path(run.folder, name), arrays)
    except TrainingError as error:
        # After a collapse, the other encoder's checkpoints would keep other settings out too.
        raise frame.stopped(run, error, f"checkpoint-{'' if error.encode else name}*.npz") from None


def _write_records(
    run: Run, data: Dataset, scores: dict[str, float], teacher: Subject | None
) -> None:
    if data.labels:
        write_json(run.folder / VALIDATION, {"heads": scores, "error": error_of(scores, data)})
    seen.write(run.folder, [seen.Seen.of_data(data), *(teacher.seen if teacher else ())])


def _heads(
    run: Run, name: str, recipe: Recipe, encode: Encode, described: dict[str, Any]
) -> dict[str, Any]:
    return {
        kind: train_head(
            stage_key(run.settings["seed"], "head"),
            encode,
            recipe.data.x_train,
            recipe.data.y_train,
            None if kind.endswith("_standard") else recipe.ball,
            head=build(head),
            progress=run.progress(f"{name}: {kind} head"),
            checkpoint=run.folder / f"checkpoint-{name}-{kind}.npz",
            **recipe.head,
        ).logits
        for kind, head in described.items()
    }


def _measure(
    run: Run, recipe: Recipe, wanted: frozenset[str], printed: list[str]
) -> dict[str, Any]:
    """Scores the weights as they load from disk, so the figures are those of what was saved."""
    folder, data = run.folder, recipe.data
    on_bounds = objectives.named(recipe.settings["objective"]).on_bounds
    # On bounds, a head on the raw inputs would hardly learn.
    raw = recipe.replace(objective=objectives.BASELINE) if on_bounds else recipe
    trial = validation(folder)
    leading = headline(_HEADS, trial)
    chosen = {"head": leading, "validation": trial["heads"]} if data.labels else None
    worth_branching = run.settings["narrowing"] or run.settings["branches"]
    cases = []
    for name in ENCODERS:
        main, kinds = name == "robust", read_run(folder)["model"]["heads"]
        both = on_bounds or leading != "mlp"
        proved = (("mlp", "linear") if both else ("mlp",)) if main and data.labels else ()
        branched = tuple(kind for kind in proved if on_bounds or kind == leading)
        case = Case(
            name,
            as_traced(load(folder, encoder=name).encode),
            data,
            run.settings,
            OF_TRAINING,
            main=main,
            folder=folder,
            heads={kind: Head(load(folder, encoder=name, head=kind).logits) for kind in kinds},
            first=proved,
            sampled=tuple(kind for kind in kinds if kind not in proved),
            proved=proved,
            branched=branched if worth_branching else (),
            baseline=raw.head | {"head": MLPHead(data.classes)},
            on_bounds=on_bounds,
            parts=wanted,
            headline=leading,
            ours=True,
        )
        cases.append(case)

    def found() -> dict[str, Any]:
        return stored(survey.stored(cases)) | {"headline": chosen}

    live = Live(run, data.caveats, found, report)
    survey.measure_all(cases, run.progress("scoring"), live)
    printed += live.printed
    return found()


def _with_its_codes(run: Run, teacher: Subject, data: Dataset) -> Traced:
    """`teacher` has been checked. The result knows its codes for the training examples."""
    model, x = as_traced(teacher.encode), in_jax_floats(data.x_train)
    if not (path := run.folder / "checkpoint-robust-teacher.npz").is_file():
        starts, codes, progress = (
            range(0, len(x), at_once(model, x, 8 * FEW)),
            [],
            run.progress("teacher: codes"),
        )
        for start in starts:
            codes.append(in_batches(model, x[start : start + starts.step]))
            progress(len(codes), len(starts))
        write_arrays(path, {"codes": np.concatenate(codes).astype(np.float32)})
    return remember(model, x, read_arrays(path, "Delete it, and it will be made again.")["codes"])
