"""The main job: a robust encoder beside plain InfoMax, from training to the report."""

import functools
import warnings
from pathlib import Path
from typing import Any

from ... import recipes
from ..._callables import UNCHANGED
from ..._checks import check_seed
from ..._data import seen
from ..._data.dataset import Dataset
from ..._messages import Doubt, InputError, TrainingError, note
from ..._models.description import (
    describe_model,
    encoder_module,
    head_modules,
    usual_heads,
    weights_path,
)
from ..._models.load import ENCODERS, load, read_run
from ..._models.save import weights
from ..._store.claims import RESULTS
from ..._store.files import remove, write_arrays
from ..._training.encoder import train_encoder
from ..._training.objectives import takes
from ...nets import MLPHead
from ...recipes import Recipe
from .. import attacked, frame, stages
from ..effort import EFFORTS
from ..frame import Run
from ..gauge import Gauge
from ..subject import Subject, check
from .certificates import certificates
from .report import write_report
from .tables import summary
from .teacher import with_its_codes


def train(
    data: Dataset,
    teacher: Subject | None,
    folder: Path,
    *,
    validate: bool,
    seed: int,
    recipe: str | None,
    **parts: Any,
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    check_seed("--seed", seed)
    settings: dict[str, Any] = {"data": data.name, "validate": validate, "seed": seed}
    chosen = recipes.get(recipe, data, **parts)
    if takes(objective := chosen.settings["objective"], "original"):
        raise InputError(f"--objective {objective} hardens a trained model. Name it with --from.")
    if teacher and not takes(objective, "teacher"):
        raise InputError("--teacher belongs to another objective. Add --objective neighbour.")
    teacher = teacher and check(teacher, data, "none")
    settings["teacher"] = teacher and teacher.name
    chosen, extra = frame.resumed(folder, chosen, settings)
    settings |= chosen.settings
    local = settings["objective"] == "local"
    heads = usual_heads(data.classes, theirs=local)
    model = describe_model(chosen.encoder["encoder"], heads, data.shape, data)
    baseline = chosen.replace(beta=0.0) if local else chosen.replace(objective="infomax")
    model["units"] = data.deviations if settings["scale"] == "sd" else None
    with frame.claimed(folder, settings, model=model, source=data.source, **extra) as run:
        stored = [name for name in ENCODERS if weights_path(folder, name).is_file()]
        if stored or any(folder.glob("checkpoint-*.npz")):
            note(f"Taking up the run in {folder} where it stopped.")
        for name in stored:
            load(folder, encoder=name)  # A damaged file should stop the run now, not later.
        for name, own in zip(ENCODERS, (chosen, baseline), strict=True):
            if name not in stored:
                remove(folder, RESULTS, frame.PARTS)  # They would describe weights that are gone.
                _train(run, name, own, teacher if name == "robust" else None)
            remove(folder, f"checkpoint-{name}-*.npz")

        measure = functools.partial(_measure, run, chosen)
        with warnings.catch_warnings():
            # Their advice is for the author of a model. Here the tables mark each such figure.
            warnings.filterwarnings("ignore", "The (model|encoder)'s gradients", Doubt)
            results = frame.concluded(
                run, chosen.data.caveats, measure, "accuracy", "information", "examples"
            )
        robust, key = load(folder), stages.key(run, "examples")
        logits, y = (robust.logits, data.y_test) if data.labels else (None, None)
        found = attacked.find(key, robust.encode, logits, data.x_test, y, robust.ball)
        write_report(folder, results, attacked.view(found, data, data.labels))
    print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")


def _train(run: Run, name: str, recipe: Recipe, teacher: Subject | None) -> None:
    # The networks are those of run.json, since their default sizes may have changed.
    model, stem, heads = read_run(run.folder)["model"], f"checkpoint-{name}", {}
    options: dict[str, Any] = recipe.encoder | {"encoder": encoder_module(model)}
    if teacher:
        options["teacher"] = with_its_codes(run, teacher, recipe.data)
    try:
        trained = train_encoder(
            stages.key(run, "encoder"),
            recipe.data.x_train,
            recipe.training_ball,
            progress=run.progress(f"{name}: encoder"),
            checkpoint=run.folder / f"{stem}-encoder.npz",
            **options,
        )
        for kind, head in head_modules(model).items():
            heads[kind] = stages.fit_head(
                run,
                f"{name}: {kind} head",
                trained.encode,
                head,
                recipe,
                standard=kind.endswith("_standard"),
                checkpoint=run.folder / f"{stem}-{kind}.npz",
            )
    except TrainingError as error:
        raise stages.stopped(run, error, f"{stem}-*.npz") from None
    if name == "robust":
        seen.write(run.folder, [seen.Seen.of_data(recipe.data), *(teacher.seen if teacher else ())])
    write_arrays(weights_path(run.folder, name), weights(trained.variables, trained.history, heads))


def _measure(run: Run, recipe: Recipe) -> dict[str, Any]:
    """Scores the weights as they load from disk, so the figures are those of what was saved."""
    accuracy: dict[str, Any] = {}
    information, data = {}, recipe.data
    for name in ENCODERS:
        for head in head_modules(read_run(run.folder)["model"]):
            logits, label = load(run.folder, encoder=name, head=head).logits, f"{name}: {head} head"
            work = functools.partial(stages.measure_accuracy, run, label, logits, recipe)
            accuracy.setdefault(name, {})[head] = run.once(f"{name}-{head}", work)
        encode = load(run.folder, encoder=name).encode
        work = functools.partial(stages.measure_information, run, name, encode, recipe)
        information[name] = run.once(name, work)
    examples = {"train": len(data.x_train), "test": len(data.x_test)}
    found = {"accuracy": accuracy, "information": information, "examples": examples}
    found |= run.once("certificates", lambda: certificates(run, recipe, accuracy))
    return found | {"baseline": run.once("baseline", lambda: _baseline(run, recipe))}


def _baseline(run: Run, recipe: Recipe) -> dict[str, Any]:
    if recipe.settings["objective"] == "certified":
        recipe = recipe.replace(objective="infomax")  # On bounds, a raw head would hardly learn.
    if recipe.data.labels:
        return stages.on_raw_inputs(run, MLPHead(recipe.data.classes), recipe)
    gauge = Gauge(run, UNCHANGED, stages.for_critics(recipe), EFFORTS["thorough"])
    return gauge.retained(run.progress("raw inputs: information"))
