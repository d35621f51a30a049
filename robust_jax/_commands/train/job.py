"""The main job: a robust encoder beside a baseline, from training to the report."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ... import recipes
from ..._backend.batches import FEW, in_batches, remember
from ..._core.callables import Traced, as_traced
from ..._core.messages import InputError, TrainingError, note
from ..._core.threat import in_jax_floats
from ..._data import attacker, seen
from ..._data.dataset import Dataset
from ..._measures import parts, survey
from ..._measures.case import Case, Head, stage_key
from ..._measures.effort import WHOLE
from ..._models.description import build, describe_model, weights_path
from ..._models.load import ENCODERS, VALIDATION, headline, load, read_run, validation
from ..._models.save import weights
from ..._store.claims import RESULTS
from ..._store.files import PARTS, read_arrays, remove, write_arrays, write_json
from ..._training import objectives
from ..._training.encoder import train_encoder
from ..._training.heads import train_head
from ...nets import LinearHead, MLPHead
from ...recipes import Recipe
from ...recipes._parts import belongs_elsewhere
from ..common import attacked, frame
from ..common.fitting import check
from ..common.frame import Run
from ..common.live import Live
from ..common.subject import Subject
from .headline import error_of, trial_scores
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
        for name in done:
            load(folder, encoder=name)  # A damaged file should stop the run now, not later.
        for name, own in zip(ENCODERS, (chosen, baseline), strict=True):
            if name not in done:
                remove(folder, RESULTS, PARTS)  # They would describe weights that are gone.
                _train(run, name, own, teacher if name == "robust" else None)
            remove(folder, f"checkpoint-{name}-*.npz")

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


def _train(run: Run, name: str, recipe: Recipe, teacher: Subject | None) -> None:
    # The networks are those of run.json, since their default sizes may have changed.
    model, data, seed = read_run(run.folder)["model"], recipe.data, run.settings["seed"]
    options: dict[str, Any] = recipe.encoder | {"encoder": build(model)}
    if teacher:
        options["teacher"] = _with_its_codes(run, teacher, data)
    heads = {}
    try:
        trained = train_encoder(
            stage_key(seed, "encoder"),
            data.x_train,
            recipe.training_ball,
            progress=run.progress(f"{name}: encoder"),
            checkpoint=run.folder / f"checkpoint-{name}-encoder.npz",
            **options,
        )
        for kind, head in model["heads"].items():
            heads[kind] = train_head(
                stage_key(seed, "head"),
                trained.encode,
                data.x_train,
                data.y_train,
                None if kind.endswith("_standard") else recipe.ball,
                head=build(head),
                progress=run.progress(f"{name}: {kind} head"),
                checkpoint=run.folder / f"checkpoint-{name}-{kind}.npz",
                **recipe.head,
            ).logits
        if name == "robust" and heads:
            rivals = {kind: build(model["heads"][kind]) for kind in _HEADS[:2]}
            scores = trial_scores(run, recipe, options, trained.encode, rivals)
            write_json(run.folder / VALIDATION, {"heads": scores, "error": error_of(scores, data)})
    except TrainingError as error:
        raise frame.stopped(run, error, f"checkpoint-{name}-*.npz") from None
    if name == "robust":
        seen.write(run.folder, [seen.Seen.of_data(data), *(teacher.seen if teacher else ())])
    arrays = weights(trained.variables, trained.history, heads)
    write_arrays(weights_path(run.folder, name), arrays)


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
        case = Case(
            name,
            as_traced(load(folder, encoder=name).encode),
            data,
            run.settings,
            WHOLE,
            main=main,
            folder=folder,
            heads={kind: Head(load(folder, encoder=name, head=kind).logits) for kind in kinds},
            proved=proved,
            branched=proved if worth_branching else (),
            baseline=raw.head | {"head": MLPHead(data.classes)},
            on_bounds=on_bounds,
            parts=wanted,
            headline=leading,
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
        starts, codes, progress = range(0, len(x), 8 * FEW), [], run.progress("teacher: codes")
        for start in starts:
            codes.append(in_batches(model, x[start : start + starts.step]))
            progress(len(codes), len(starts))
        write_arrays(path, {"codes": np.concatenate(codes).astype(np.float32)})
    return remember(model, x, read_arrays(path, "Delete it, and it will be made again.")["codes"])
