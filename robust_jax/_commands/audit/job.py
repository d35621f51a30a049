"""The audit job: a model's information, features, saliency and accuracy under attack."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from ... import recipes
from ..._callables import Encode, as_traced, in_batches
from ..._checks import check_count, check_seed
from ..._data import attacker
from ..._data.dataset import Dataset
from ..._estimators.features import feature_vulnerability
from ..._estimators.saliency import saliency
from ..._hardness import ceiling
from ..._messages import InputError
from ..._precision import true_float32
from ..._store.files import read_arrays, write_arrays
from ..._threat import rows
from ...nets import MLPHead
from ...recipes import Recipe
from .. import attacked, frame, stages
from ..frame import Run
from .report import write_report
from .subject import Subject, check, in_its_classes
from .tables import summary

_EVIDENCE, _OUTPUTS = "evidence.npz", "outputs.npz"
_DEFAULTS = {"examples": 1000, "features": 64, "critic_steps": 400, "head_steps": 300}
_BUDGETS = {"features", "critic_steps", "head_steps"}
_RECORDED = "data data_sha256 norm scale bounds head_steps critic_steps pgd_steps batch_size"
_SWEEP = (0.0, 0.5, 1.0, 2.0)
_FEATURE_EXAMPLES, _SALIENCY_EXAMPLES = 2000, 128
_VALUES_AT_ONCE = 2**17  # Features times the values in an example. It bounds the critics' memory.


def audit(
    subject: Subject,
    data: Dataset,
    *,
    out: Path | None,
    validate: bool,
    seed: int,
    norm: str | None,
    **given: Any,
) -> None:
    """Does whatever the folder still lacks. The arguments are the command's flags."""
    check_seed("--seed", seed)
    folder = frame.folder_for(out, "audit", subject.name, data.name)
    defaults = {name: _DEFAULTS.get(name) for name, value in given.items() if value is None}
    if given["radius"] is None:
        defaults |= {"main_radius": None, "scale": None}
    flags = given | frame.with_stored(folder, "audit", defaults, defaults.keys() - _BUDGETS)
    check_count("--examples", flags["examples"], least=8)
    check_count("--features", flags["features"])
    data = data.first_tests(flags["examples"])
    subject = check(subject, data)
    recipe, radii = _recipe(subject, data, norm, flags)

    settings = {"command": "audit", "model": subject.name, "radius": radii, "seed": seed}
    settings |= {"features": flags["features"], "examples": len(data.x_test), "validate": validate}
    settings |= {name: recipe.settings[name] for name in _RECORDED.split()}
    settings["main_radius"] = recipe.settings["radius"]
    with frame.claimed(folder, settings, defaults=sorted(defaults)) as run:
        outputs = _check_same_weights(folder, subject, data)

        def part(name: str, work: Any, recipe: Recipe) -> dict[str, Any]:
            def done() -> dict[str, Any]:
                result = work(run, subject, recipe)
                # Saved with the first result, so that an audit that fails at once leaves nothing.
                write_arrays(folder / _OUTPUTS, outputs)
                return result

            return run.once(name, done)

        def measure() -> dict[str, Any]:
            each = [recipe.replace(radius=radius) for radius in radii]
            steps = [part(f"radius-{k}", _at_radius, own) for k, own in enumerate(each)]
            return {
                "radius": radii,
                **{name: [step[name] for step in steps] for name in steps[0]},
                "features": part("features", _weakest_features, recipe),
                "examples": {"train": len(data.x_train), "test": len(data.x_test)},
            }

        results = frame.concluded(run, measure, "radius", "information", "features", "examples")
        if not (folder / _EVIDENCE).is_file():
            write_arrays(folder / _EVIDENCE, _evidence(run, subject, recipe))
        evidence = read_arrays(folder / _EVIDENCE, "Delete it, and it will be made again.")
        write_report(folder, results, evidence, data, subject.labels or data.labels)
    print(f"\n{summary(results)}\n\nThe report is {folder / 'report.html'}")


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
    main = radii and (flags.get("main_radius") or radii.values[len(radii.values) // 2])
    if main == 0:
        raise InputError("--radius needs a value above 0, or there is no attack to audit.")
    radius = f"{main}{'sd' * radii.sd}" if radii else None
    steps = {name: flags[name] for name in ("critic_steps", "head_steps", "batch_size")}
    recipe = recipes.get(None, data, norm=norm, radius=radius, bounds=bounds, **steps)
    if radii and len(radii.values) > 1:
        return recipe, radii.values
    return recipe, tuple(share * recipe.settings["radius"] for share in _SWEEP)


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


def _probe(run: Run, label: str, subject: Subject, recipe: Recipe) -> Encode:
    head = MLPHead(recipe.data.classes)
    return stages.fit_head(run, f"{label}: mlp head", subject.encode, head, recipe)


def _at_radius(run: Run, subject: Subject, recipe: Recipe) -> dict[str, Any]:
    label, data = f"radius {recipe.settings['radius']:.4g}", recipe.data
    found: dict[str, Any] = {}
    # The tables mark masked gradients themselves.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found["information"] = stages.measure_information(run, label, subject.encode, recipe)
        if not data.labels:
            return found
        probe = _probe(run, label, subject, recipe)
        found["probe"] = stages.measure_accuracy(run, f"{label}: probe", probe, recipe)
        if subject.logits:
            own = dataclasses.replace(recipe, data=in_its_classes(subject, data))
            found["model"] = stages.measure_accuracy(run, f"{label}: model", subject.logits, own)
    found["ceiling"] = _ceiling(recipe)
    return found


def _ceiling(recipe: Recipe) -> float | None:
    """For the very examples that were scored, or None if they are too many."""
    x, y = recipe.data.x_test, recipe.data.y_test
    counts = np.unique_counts(y).counts
    try:
        ceiling.check_size(counts, "")
    except InputError:
        return None
    return ceiling.accuracy_ceiling(x, y, recipe.ball).accuracy if len(counts) > 1 else 1.0


def _some_features(encode: Encode, index: Array, x: Array) -> Array:
    return rows(encode(x))[:, index]


def _weakest_features(run: Run, subject: Subject, recipe: Recipe) -> dict[str, Any]:
    x, most = recipe.data.x_train[:_FEATURE_EXAMPLES], run.settings["features"]
    codes = in_batches(as_traced(subject.encode), x[:256]).reshape(len(x[:256]), -1)
    spread = codes.std(axis=0, dtype=np.float64)
    index = np.sort(np.argsort(-spread, kind="stable")[:most])
    size = recipe.information["batch_size"]
    at_once = _VALUES_AT_ONCE * min(size, 256) // 256
    groups = np.array_split(index, min(-(-len(index) * x[0].size // at_once), len(index)))
    found = []
    for group in groups:
        result = feature_vulnerability(
            stages.key(run, "features"),
            Partial(_some_features, subject.encode, group),
            x,
            recipe.ball,
            steps=max(recipe.settings["critic_steps"] // 2, 1),
            batch_size=min(size, 64),
            progress=run.progress(f"features {group[0]} to {group[-1]}"),
        )
        found.append(dataclasses.asdict(result))
    names = "clean", "attacked_frozen", "drop"
    nats = {name: np.concatenate([each[name] for each in found]) for name in names}
    order = np.argsort(-nats["drop"], kind="stable")
    ranked = {name: values[order].tolist() for name, values in {"index": index, **nats}.items()}
    return {**ranked, "cap": found[0]["cap"], "total": codes.shape[1]}


def _evidence(run: Run, subject: Subject, recipe: Recipe) -> dict[str, Any]:
    """What the report draws: attacked examples, and input gradients."""
    key, logits, data = stages.key(run, "examples"), subject.logits, recipe.data
    if logits:
        data = in_its_classes(subject, data)
    elif data.labels:
        logits = _probe(run, "saliency", subject, recipe)
    x, train = data.x_test[:_SALIENCY_EXAMPLES], data.x_train[:_FEATURE_EXAMPLES]
    y = data.y_test[: len(x)] if logits else None
    maps = {
        "information": saliency(
            key, subject.encode, x, train=train, steps=recipe.settings["critic_steps"]
        )
    }
    if logits:
        maps["loss"] = saliency(key, logits, x, y)
    # A column's gradient is per unit, and the attacker's reach in it may differ.
    reach = np.asarray(data.deviations if run.settings["scale"] == "sd" else 1, np.float32)
    shown = attacked.find(key, subject.encode, logits, x, y, recipe.ball)
    return {**vars(shown), "saliency": {n: np.nan_to_num(each * reach) for n, each in maps.items()}}
