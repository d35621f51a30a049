"""A model that a command is given."""

import contextlib
import dataclasses
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.callables import Encode
from ..._core.framing import Framing
from ..._core.messages import InputError
from ..._data.dataset import Label
from ..._data.seen import Seen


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


@contextlib.contextmanager
def blamed(what: str, fix: str = "") -> Iterator[None]:
    """Turns a failure in the user's code into one line that says where it was."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}. {error}") from None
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
