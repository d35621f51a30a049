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
from .._data import seen
from .._data.dataset import Dataset, Label
from .._data.seen import Seen
from .._framing import Framing
from .._messages import InputError, note
from .._models.load import Model, load, noting_folders, read_run
from .._pretrained.files import CONFIG
from .._pretrained.model import Pretrained, pretrained
from .._pretrained.pytorch import from_torch, is_torch
from .._threat import in_jax_floats
from . import classes
from .pace import gradient_bytes, within_memory

_COSTLY_BYTES = 2**18  # What one example's gradient keeps.
_FORMS = "Give a run folder, hf:NAME, file.py:function or package.module:function."


@dataclasses.dataclass(frozen=True)
class Subject:
    """`run` is a run folder's run.json. `labels` has the label of each logit.

    `costly` says that its gradients take much memory. `bare` has the encoder and any logits
    without our chunks and guards around them, which could not be bounded. `folder` is the run
    that it was loaded from, and `seen` what that was trained on. `framing` is for image files.
    `either` says that it came as one function, and `foreign` that this is PyTorch's.
    """

    name: str
    encode: Encode
    logits: Encode | None = None
    labels: tuple[Label, ...] = ()
    run: dict[str, Any] | None = None
    costly: bool = False
    bare: tuple[Encode, ...] = ()
    folder: Path | None = None
    seen: tuple[Seen, ...] = ()
    framing: Framing | None = None
    published: bool = False
    either: bool = False
    foreign: bool = False
    earlier: bool = False  # Whether it goes on in a folder that an earlier release began.


def is_published(model: str) -> bool:
    return model.startswith("hf:") or Path(model, CONFIG).expanduser().is_file()


def find(model: str, encoder: str | None = None, size: int | None = None) -> Subject:
    """`size` is the side that a published model resizes images to."""
    with noting_folders() as folders:
        subject = _found(model, encoder, size)
    records = tuple(record for folder in folders for record in seen.read(folder))
    return dataclasses.replace(subject, folder=next(iter(folders), None), seen=records)


def _found(model: str, encoder: str | None, size: int | None) -> Subject:
    folder = Path(model).expanduser()
    if encoder is not None and (is_published(model) or not folder.is_dir()):
        raise InputError("--encoder is for run folders. Leave it out.")
    if is_published(model):
        return _published(model.removeprefix("hf:"), size)
    if folder.is_dir():
        loaded, name = load(folder, encoder=encoder or "robust"), folder.resolve().name
        name += f" ({encoder})" * (encoder not in (None, "robust"))
        return dataclasses.replace(_of_a_run(name, loaded), run=read_run(folder))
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
        return Subject(
            name,
            made,
            made.logits,
            made.labels,
            framing=made.framing and (made.framing.at(size) if size else made.framing),
        )
    if isinstance(made, Model):
        return _of_a_run(name, made)
    if is_torch(made):
        return Subject(name, made, either=True, foreign=True)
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
    if labels == () and get("labels") is not None:  # Parts of a run without labels.
        logits = None
    return Subject(name, encode, logits, labels, either=encode is made)


def _of_a_run(name: str, model: Model) -> Subject:
    logits = model.logits if model.labels else None
    return Subject(name, model.encode, logits, model.labels, framing=model._inputs.framing)


def _published(name: str, size: int | None) -> Subject:
    model = pretrained(name)
    if model.source.own.unbatched and not size:
        raise InputError(
            f"The processor of {name} gives images of many shapes. Choose one with --size."
        )
    framing = model.framing
    if size:
        framing = framing.at(size) if framing else Framing(size, (size, size))
    elif framing:
        sides = "×".join(map(str, framing.sides))
        note(f"{name} gets images of {sides}, as in its training. A smaller --size is quicker.")
    side = size or (framing and framing.sides[0])
    # With --size, images that are no files, or smaller ones, are enlarged plainly and stay whole.
    inside = Framing(size, (size, size), timm=framing.timm) if size and framing else framing
    model = dataclasses.replace(model, module=model.module.clone(size=side), framing=inside)
    shown = Path(name).resolve().name if Path(name).expanduser().is_dir() else name
    shown += f" at {side} pixels" * bool(side)
    return Subject(shown, model, model.logits, model.labels, framing=framing, published=True)


def framed(subject: Subject, data: Dataset) -> Subject:
    """A published model learns how its images were framed, or else frames them itself."""
    model = subject.encode
    if not isinstance(model, Pretrained) or data.is_table:
        return subject
    if subject.earlier:  # Those releases squeezed every image, bilinearly.
        sides = (model.module.size,) * 2 if model.module.size else (data.shape[0], data.shape[1])
        model = dataclasses.replace(model, framing=Framing(sides, sides))
        return dataclasses.replace(subject, encode=model)
    if isinstance(data.resized, Framing):
        framing = data.resized
    elif subject.published and model.framing:
        framing = model.framing
    else:
        return subject
    model = dataclasses.replace(model, module=model.module.clone(framing=framing), framing=framing)
    return dataclasses.replace(subject, encode=model, logits=model.logits)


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


def check(subject: Subject, data: Dataset, order: str | None = None) -> Subject:
    """Returns it ready to compile once, and with logits only if the data has labels for them.

    `order` is that of the flag --logits.
    """
    if subject.run:
        _check_same_inputs(subject.run["model"], subject.name, data)
    plain = _checked("encode", subject.encode, subject, data)
    if not subject.folder and not subject.earlier:
        _check_not_shrunk(plain, subject.name, data)
    encode = remember(within_memory(plain, data.x_test[:1]))
    costly = gradient_bytes(plain, data.x_test[:1]) > _COSTLY_BYTES
    alone = dataclasses.replace(
        subject, encode=encode, logits=None, labels=(), costly=costly, bare=(plain,)
    )
    if not data.labels or order == "none":
        return alone
    given = subject.logits
    if (
        subject.either
        and not subject.earlier
        and classes.gives_logits(subject, encode, data, order)
    ):
        given = subject.encode
    if given is None:
        return alone
    logits = _checked("logits", given, subject, data)
    shape = jax.eval_shape(logits, data.x_test[:2]).shape
    if len(shape) != 2 or shape[1] < 2:
        raise InputError(
            f"The logits of {subject.name} have shape (n{''.join(f', {s}' for s in shape[1:])}), "
            "not (n, classes). For one score v, return jnp.stack([0 * v, v], axis=1)."
        )
    if not (labels := classes.labels_of(subject, shape[1], data, order)):
        note(f"{subject.name} has other classes than {data.name}, so only its codes count.")
        return alone
    bare = plain, logits if is_torch(given) else as_traced(given)
    logits = remember(within_memory(logits, data.x_test[:1]))
    return dataclasses.replace(alone, logits=logits, labels=labels, bare=bare)


def _check_not_shrunk(model: Traced, name: str, data: Dataset) -> None:
    """Images were resized to a side that nobody chose. That is right only if no other fits."""
    if not isinstance(data.resized, int) or (data.source or {}).get("size"):
        return
    try:
        jax.eval_shape(model, np.zeros((2, 224, 224, data.shape[2]), np.float32))
    except Exception:
        return
    raise InputError(
        f"The images of {data.name} must be resized, and {name} takes them at any size. Give the "
        "side that it gets in use as --size."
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


def _checked(role: str, function: Encode, subject: Subject, data: Dataset) -> Traced:
    x, name = data.x_test[:8], subject.name
    function = _wrapped(function, name, x, not subject.earlier) if is_torch(function) else function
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


def _wrapped(module: Any, name: str, x: np.ndarray, channels_first: bool) -> Encode:
    """A PyTorch module gets images with the channels as asked, unless only the other way works."""
    model = from_torch(module, channels_first=channels_first and x.ndim == 4)
    if x.ndim != 4:
        return model
    try:
        jax.eval_shape(model, x)
    except InputError as error:
        model, channels_first = (
            from_torch(module, channels_first=not channels_first),
            not channels_first,
        )
        try:
            jax.eval_shape(model, x)
        except InputError:
            raise InputError(f"{name} cannot be run. {error}") from None
    layout = "channels, height, width" if channels_first else "height, width, channels"
    note(f"{name} gets images as (n, {layout}).")
    return model
