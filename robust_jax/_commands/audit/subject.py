"""The model that an audit is of: finding it, and checking that it fits the data."""

import contextlib
import dataclasses
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._callables import Encode, Traced, as_traced, check_model
from ..._data.dataset import Dataset, Label
from ..._messages import InputError
from ..._models.load import load, read_run
from ..._threat import in_jax_floats

_FORMS = "Give a run folder, file.py:function or package.module:function."


@dataclasses.dataclass(frozen=True)
class Subject:
    """`run` is a run folder's run.json. `labels` has the label of each logit."""

    name: str
    encode: Encode
    logits: Encode | None = None
    labels: tuple[Label, ...] = ()
    run: dict[str, Any] | None = None


def find(model: str, encoder: str | None) -> Subject:
    folder = Path(model).expanduser()
    if folder.is_dir():
        loaded, name = load(folder, encoder=encoder or "robust"), folder.resolve().name
        name += " (infomax)" * (encoder == "infomax")
        logits = loaded.logits if loaded.labels else None
        return Subject(name, loaded.encode, logits, loaded.labels, read_run(folder))
    place, _, function = model.rpartition(":")
    if not place or not function.isidentifier():
        hint = f" Add the function's name, as in {model}:load." if model.endswith(".py") else ""
        raise InputError(f"{model} is not a folder and names no function. {_FORMS}{hint}")
    if encoder is not None:
        raise InputError("--encoder is for run folders. Leave it out.")
    make = getattr(module := _import(place), function, None)
    if not callable(make):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        raise InputError(f"{place} has no function {function}. It has: {', '.join(own) or 'none'}.")
    with _blamed(f"Calling {model} with no arguments failed"):
        made = make()
    get = made.get if isinstance(made, Mapping) else lambda name: getattr(made, name, None)
    encode, logits = get("encode"), get("logits")
    if encode is None:
        encode = made if logits is None else logits
    if not callable(encode) or not (logits is None or callable(logits)):
        raise InputError(
            f"{model} returned {type(made).__name__}. It must return a function of a batch, or "
            "an object with such functions as encode, logits or both."
        )
    labels = tuple(np.asarray(() if get("labels") is None else get("labels")).tolist())
    if labels == () and get("labels") is not None:  # rj.load of a run without labels.
        logits = None
    return Subject(f"{Path(place).name}:{function}", encode, logits, labels)


def _import(place: str) -> Any:
    if not place.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))  # As python -m does.
        with _blamed(f"Importing {place} failed"):
            return importlib.import_module(place)
    path = Path(place).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"_audited_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"There is no file {place}. {_FORMS}")
    sys.path.insert(0, str(path.parent))  # So that it can import the files beside it.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _blamed(f"Importing {place} failed"):
        spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def _blamed(what: str, fix: str = "") -> Iterator[None]:
    """Turns a failure in the user's code into one line that says where it was."""
    try:
        yield
    except (Exception, SystemExit) as error:
        foreign = (
            "site-packages",
            "<frozen",
            str(Path(__file__).parents[2]),
            sys.base_prefix + "/lib",
        )
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(part in f.filename for part in foreign)]
        where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        said = next(iter(str(error).strip().splitlines()), "").rstrip(".")
        raise InputError(f"{what}{where}: {type(error).__name__}: {said}. {fix}".strip()) from None


def check(subject: Subject, data: Dataset) -> Subject:
    """Returns it ready to compile once, and with logits only if the data has labels for them."""
    if subject.run:
        _check_same_inputs(subject.run["model"], subject.name, data)
    encode = _checked("encode", subject.encode, subject.name, data)
    if subject.logits is None or not data.labels:
        return Subject(subject.name, encode, run=subject.run)
    logits = _checked("logits", subject.logits, subject.name, data)
    shape = jax.eval_shape(logits, data.x_test[:2]).shape
    if len(shape) != 2 or shape[1] < 2:
        raise InputError(
            f"The logits of {subject.name} have shape (n{''.join(f', {s}' for s in shape[1:])}), "
            "not (n, classes). For one score v, return jnp.stack([0 * v, v], axis=1)."
        )
    labels = subject.labels or (data.labels if shape[1] == data.classes else (*range(shape[1]),))
    known = [str(label) for label in labels]
    unknown = [str(label) for label in data.labels if str(label) not in known]
    if unknown or len(labels) != shape[1]:
        raise InputError(
            f"{subject.name} has {shape[1]} logits, taken to mean {', '.join(known[:12])}, but "
            f"{data.name} has the labels {', '.join(map(str, (unknown or data.labels)[:12]))}. "
            "Audit on matching data, or return each logit's label in an attribute named labels."
        )
    return Subject(subject.name, encode, logits, labels, subject.run)


def in_its_classes(subject: Subject, data: Dataset) -> Dataset:
    """The data with each label numbered as the model's logits are."""
    known = [str(label) for label in subject.labels]
    index = np.array([known.index(str(label)) for label in data.labels], np.int32)
    return dataclasses.replace(
        data, y_train=index[data.y_train], y_test=index[data.y_test], labels=subject.labels
    )


def _check_same_inputs(model: dict[str, Any], name: str, data: Dataset) -> None:
    shape, columns = tuple(model["input_shape"]), tuple(model.get("columns", ()))
    pixels = model.get("pixels", True)  # None if it was saved without its data.
    if shape != data.shape or pixels not in (None, data.pixels):
        kinds = ["", " in [0, 1]"]
        raise InputError(
            f"{name} was trained on examples of shape {shape}{kinds[bool(pixels)]}, "
            f"but {data.name} has {data.shape}{kinds[data.pixels]}. Pass matching --data."
        )
    if columns and data.columns and columns != data.columns:
        first, second = next(p for p in zip(columns, data.columns, strict=True) if p[0] != p[1])
        raise InputError(
            f"{name} was trained with the column {first!r} where {data.name} has {second!r}. "
            "Give the same columns in the same order."
        )


def _checked(role: str, function: Encode, name: str, data: Dataset) -> Traced:
    model, x = as_traced(function), data.x_test[:8]
    layout = "(n, columns)" if data.is_table else "(n, height, width, channels)"
    fix = f"It must be differentiable JAX code that takes a float32 batch {layout}."
    modes = " Call eval() on an NNX model, and wrap an Equinox one in filter_vmap."
    with _blamed(f"{name} failed on a batch of shape {x.shape}", fix + modes):
        output = jax.eval_shape(model, x)
    if not hasattr(output, "dtype") or not jnp.issubdtype(output.dtype, jnp.floating):
        raise InputError(f"The {role} function of {name} must return one array of floats.")
    with _blamed(f"{name} has no gradient", fix):
        jax.eval_shape(jax.grad(lambda point: model(point).sum()), x)
    return check_model(name, model, in_jax_floats(data.x_test[:256]))
