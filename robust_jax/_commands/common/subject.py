"""Finding the model that a command is given."""

import contextlib
import dataclasses
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.callables import Encode, is_torch
from ..._core.framing import Framing
from ..._core.messages import InputError, note
from ..._data import seen
from ..._data.dataset import Dataset, Label
from ..._data.seen import Seen
from ..._models.load import Model, load, noting_folders, read_run
from ..._pretrained.files import CONFIG
from ..._pretrained.model import Pretrained, pretrained
from ..._pytorch.model import host_of


@dataclasses.dataclass(frozen=True)
class Subject:
    """`run` is a run folder's run.json. `labels` has the label of each logit.

    `costly` says that its gradients take much memory. `bare` has the encoder and any logits
    without our chunks and guards around them, which could not be bounded. `folder` is the run
    that it was loaded from, and `seen` what that was trained on. `framing` is for image files.
    `either` says that it came as one function, `foreign` that this is PyTorch's, and `random` that
    its codes or logits are `Stochastic`. `ours` says that no code but this package's runs it.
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
    random: bool = False
    ours: bool = False
    searched: bool = True  # Whether it has codes other than its logits.
    noise: float | None = None  # What a run's logits are to be smoothed by.
    earlier: bool = False  # Whether it goes on in a folder that an earlier release began.


@contextlib.contextmanager
def blamed(what: str, fix: str = "") -> Iterator[None]:
    """Turns a failure in the user's code into one line that says where it was."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}. {error}") from None
    except (Exception, SystemExit) as error:
        ours = str(Path(__file__).parents[2])
        foreign = "site-packages", "<frozen", ours, sys.base_prefix + "/lib"
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(part in f.filename for part in foreign)]
        where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        said = next(iter(str(error).strip().splitlines()), "").rstrip(".")
        raise InputError(f"{what}{where}: {type(error).__name__}: {said}. {fix}".strip()) from None


_FORMS = "Give a run folder, hf:NAME, file.py:function or package.module:function."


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
        name += "" if encoder in (None, "robust") else f" ({encoder})"
        return dataclasses.replace(_of_a_run(name, loaded), run=read_run(folder), ours=True)
    place, _, function = model.rpartition(":")
    if not place or not function.isidentifier():
        hint = f" Add the function's name, as in {model}:load." if model.endswith(".py") else ""
        if not hint and model.count("/") == 1:
            hint = f" For the Hugging Face Hub, write hf:{model}."
        raise InputError(f"{model} is not a folder and names no function. {_FORMS}{hint}")
    make = getattr(module := _import(place), function, None)
    if not callable(make):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        raise InputError(f"{place} has no function {function}. It has: {', '.join(own) or 'none'}.")
    if is_torch(make):
        raise InputError(f"{model} is a module. Name a function that returns it.")
    with blamed(f"Calling {model} with no arguments failed"):
        made = make()
    name = f"{Path(place).name}:{function}"
    if isinstance(made, Pretrained):
        framing = made.framing.at(size) if made.framing and size else made.framing
        return Subject(name, made, made.logits, made.labels, framing=framing)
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
    found = Subject(name, model.encode, logits, model.labels, framing=model._inputs.framing)
    if smoothed := model.smoothed:
        return dataclasses.replace(found, logits=smoothed.base, noise=smoothed.sigma)
    return found


def _published(name: str, size: int | None) -> Subject:
    model = pretrained(name, size=size)
    if model.source.own.unbatched and not size:
        raise InputError(
            f"The processor of {name} gives images of many shapes. Choose one with --size."
        )
    framing = model.source.own.framing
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
    shown += f" at {side} pixels" if side else ""
    more: Any = {"framing": framing, "published": True, "ours": not host_of(model.module)}
    return Subject(shown, model, model.logits, model.labels, **more)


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
        with blamed(f"Importing {place} failed"):
            return importlib.import_module(place)
    path = Path(place).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"_audited_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"There is no file {place}. {_FORMS}")
    sys.path.insert(0, str(path.parent))  # So that it can import the files beside it.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with blamed(f"Importing {place} failed"):
        spec.loader.exec_module(module)
    return module
