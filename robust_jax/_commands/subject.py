"""A model that a command is given: finding it, and checking that it fits the data."""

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

from .._attacks.accuracy import with_finite_logits
from .._callables import FEW, Encode, Traced, as_traced, check_model, remember
from .._data.dataset import Dataset, Label
from .._data.labels import place_of
from .._messages import InputError, note
from .._models.load import load, read_run
from .._pretrained.files import CONFIG
from .._pretrained.model import Pretrained, pretrained, trained_side
from .._pretrained.pytorch import from_torch, is_torch
from .._threat import in_jax_floats
from .pace import gradient_bytes, within_memory

_COSTLY_BYTES = 2**18  # What one example's gradient keeps.
_FORMS = "Give a run folder, hf:NAME, file.py:function or package.module:function."


@dataclasses.dataclass(frozen=True)
class Subject:
    """`run` is a run folder's run.json. `labels` has the label of each logit.

    `costly` says that its gradients take much memory. `bare` has the encoder and any logits
    without our chunks and guards around them, which could not be bounded.
    """

    name: str
    encode: Encode
    logits: Encode | None = None
    labels: tuple[Label, ...] = ()
    run: dict[str, Any] | None = None
    costly: bool = False
    bare: tuple[Encode, ...] = ()


def is_published(model: str) -> bool:
    return model.startswith("hf:") or Path(model, CONFIG).expanduser().is_file()


def find(model: str, encoder: str | None = None, size: int | None = None) -> Subject:
    """`size` is the side that a published model resizes images to."""
    folder = Path(model).expanduser()
    if encoder is not None and (is_published(model) or not folder.is_dir()):
        raise InputError("--encoder is for run folders. Leave it out.")
    if is_published(model):
        return _published(model.removeprefix("hf:"), size)
    if folder.is_dir():
        loaded, name = load(folder, encoder=encoder or "robust"), folder.resolve().name
        name += f" ({encoder})" * (encoder not in (None, "robust"))
        logits = loaded.logits if loaded.labels else None
        return Subject(name, loaded.encode, logits, loaded.labels, read_run(folder))
    place, _, function = model.rpartition(":")
    if not place or not function.isidentifier():
        hint = f" Add the function's name, as in {model}:load." if model.endswith(".py") else ""
        hint = hint or f" For the Hugging Face Hub, write hf:{model}." * (model.count("/") == 1)
        raise InputError(f"{model} is not a folder and names no function. {_FORMS}{hint}")
    make = getattr(module := _import(place), function, None)
    if not callable(make):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        raise InputError(f"{place} has no function {function}. It has: {', '.join(own) or 'none'}.")
    with _blamed(f"Calling {model} with no arguments failed"):
        made = make()
    name = f"{Path(place).name}:{function}"
    if isinstance(made, Pretrained):
        return Subject(name, made, made.logits, made.labels)
    if is_torch(made):
        return Subject(name, made)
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
    return Subject(name, encode, logits, labels)


def _published(name: str, size: int | None) -> Subject:
    model = pretrained(name, size=size)
    if size is None and (size := trained_side(model)):
        note(
            f"{name} gets images of {size}×{size}, as in its training. A smaller --size is quicker."
        )
        model = dataclasses.replace(model, module=model.module.clone(size=size))
    shown = Path(name).resolve().name if Path(name).expanduser().is_dir() else name
    return Subject(shown + f" at {size} pixels" * bool(size), model, model.logits, model.labels)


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
    except InputError as error:
        raise InputError(f"{what}. {error}") from None
    except (Exception, SystemExit) as error:
        foreign = (
            "site-packages",
            "<frozen",
            str(Path(__file__).parents[1]),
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
    plain = _checked("encode", subject.encode, subject.name, data)
    encode = remember(within_memory(plain, data.x_test[:1]))
    costly = gradient_bytes(plain, data.x_test[:1]) > _COSTLY_BYTES
    alone = Subject(subject.name, encode, run=subject.run, costly=costly, bare=(plain,))
    if (given := subject.logits) is None or not data.labels:
        return alone
    if isinstance(subject.encode, Pretrained):
        if not (own := _own_labels(subject.encode, data)):
            note(f"{subject.name} has other classes than {data.name}, so only its codes count.")
            return alone
        subject = dataclasses.replace(subject, labels=own)
    logits = _checked("logits", given, subject.name, data)
    shape = jax.eval_shape(logits, data.x_test[:2]).shape
    if len(shape) != 2 or shape[1] < 2:
        raise InputError(
            f"The logits of {subject.name} have shape (n{''.join(f', {s}' for s in shape[1:])}), "
            "not (n, classes). For one score v, return jnp.stack([0 * v, v], axis=1)."
        )
    labels = subject.labels or (data.labels if shape[1] == data.classes else (*range(shape[1]),))
    known = [str(label) for label in labels]
    unknown = [str(label) for label in data.labels if place_of(label, labels) is None]
    if unknown or len(labels) != shape[1]:
        raise InputError(
            f"{subject.name} has {shape[1]} logits, taken to mean {', '.join(known[:12])}, but "
            f"{data.name} has the labels {', '.join(map(str, (unknown or data.labels)[:12]))}. "
            "Use matching data, or return each logit's label in an attribute named labels."
        )
    bare = plain, logits if is_torch(given) else as_traced(given)
    logits = remember(within_memory(logits, data.x_test[:1]))
    return dataclasses.replace(alone, logits=logits, labels=labels, bare=bare)


def _own_labels(model: Pretrained, data: Dataset) -> tuple[Label, ...]:
    """The label of each of a checkpoint's logits, or none if they are another task's."""
    count = len(model.classifier["bias"]) if model.classifier else 0
    if {*map(str, data.labels)} <= {*model.labels}:
        return model.labels
    numbered = data.labels == (*range(count),)
    return data.labels if numbered or (count == data.classes and not model.labels) else ()


def in_its_classes(subject: Subject, data: Dataset) -> Dataset:
    """The data with each label numbered as the model's logits are."""
    index = np.array([place_of(label, subject.labels) for label in data.labels], np.int32)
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
    x = data.x_test[:8]
    function = _wrapped(function, name, x) if is_torch(function) else function
    model = as_traced(with_finite_logits(function) if role == "logits" else function)
    layout = "(n, columns)" if data.is_table else "(n, height, width, channels)"
    fix = f"It must be differentiable JAX code that takes a float32 batch {layout}."
    modes = " Call eval() on an NNX model, and wrap an Equinox one in filter_vmap."
    with _blamed(f"{name} failed on a batch of shape {x.shape}", fix + modes):
        output = jax.eval_shape(model, x)
    if not hasattr(output, "dtype") or not jnp.issubdtype(output.dtype, jnp.floating):
        raise InputError(f"The {role} function of {name} must return one array of floats.")
    with _blamed(f"{name} has no gradient", fix):
        jax.eval_shape(jax.grad(lambda point: model(point).sum()), x)
    return check_model(name, model, in_jax_floats(data.x_test[:FEW]))


def _wrapped(module: Any, name: str, x: np.ndarray) -> Encode:
    """A PyTorch module gets images as they are, unless it only works with the channels first."""
    model = from_torch(module)
    if x.ndim != 4:
        return model
    try:
        jax.eval_shape(model, x)
    except InputError:
        note(f"{name} gets images as (n, channels, height, width).")
        return from_torch(module, channels_first=True)
    note(f"{name} gets images as (n, height, width, channels). rj.from_torch can change that.")
    return model
