"""Checking that a model fits the data, and making it ready to be measured."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._attacks.accuracy import with_finite_logits
from ..._backend.batches import FEW, accepts, check_model, remember
from ..._backend.sizes import gradient_bytes
from ..._core.callables import Encode, Traced, as_traced, is_torch
from ..._core.messages import InputError, note
from ..._core.stochastic import draws_of, one_draw
from ..._core.threat import in_jax_floats
from ..._data.dataset import Dataset
from ..._measures.pace import within_memory
from ..._pytorch.model import from_torch
from . import classes
from .subject import Subject, blamed

_COSTLY_BYTES = 2**18  # What one example's gradient keeps.


def check(subject: Subject, data: Dataset, order: str | None = None) -> Subject:
    """Returns it ready to compile once, and with logits only if the data has labels for them.

    `order` is that of the flag --logits.
    """
    if subject.run:
        _check_same_inputs(subject.run["model"], subject.name, data)
    subject = in_jax(subject, data)
    plain, random = _checked("encode", subject.encode, subject, data)
    fixed = one_draw(plain) if random else plain
    if not subject.folder and not subject.earlier:
        _check_not_shrunk(fixed, subject.name, data)
    encode = _ready(plain, random, data)
    costly = gradient_bytes(fixed, data.x_test[:1]) > _COSTLY_BYTES
    alone = dataclasses.replace(
        subject, encode=encode, logits=None, labels=(), costly=costly, bare=(plain,), random=random
    )
    if not data.labels or order == "none":
        return alone
    given = subject.logits
    undecided = subject.either and not subject.earlier
    if undecided and classes.gives_logits(subject, fixed if random else encode, data, order):
        given = subject.encode
    if given is None:
        return alone
    logits, varies = _checked("logits", given, subject, data)
    shape = jax.eval_shape(one_draw(logits) if varies else logits, data.x_test[:2]).shape
    if len(shape) != 2 or shape[1] < 2:
        raise InputError(
            f"The logits of {subject.name} have shape (n{''.join(f', {s}' for s in shape[1:])}), "
            "not (n, classes). For one score v, return jnp.stack([0 * v, v], axis=1)."
        )
    if not (labels := classes.labels_of(subject, shape[1], data, order)):
        note(f"{subject.name} has other classes than {data.name}, so only its codes count.")
        return alone
    logits, bare = _ready(logits, varies, data), (plain, as_traced(given))
    random = random or varies
    more: Any = {"random": random, "searched": given is not subject.encode}
    return dataclasses.replace(alone, logits=logits, labels=labels, bare=bare, **more)


def _ready(model: Traced, random: bool, data: Dataset) -> Traced:
    """A random model has no outputs to remember."""
    return model if random else remember(within_memory(model, data.x_test[:1]))


def in_jax(subject: Subject, data: Dataset) -> Subject:
    """With any PyTorch modules wrapped."""
    wrapped = {
        role: _wrapped(
            function, subject.name, data.x_test[:8], not subject.earlier, role == "encode"
        )
        for role, function in (("encode", subject.encode), ("logits", subject.logits))
        if is_torch(function)
    }
    return dataclasses.replace(subject, **wrapped)  # type: ignore[arg-type]


def _check_not_shrunk(model: Traced, name: str, data: Dataset) -> None:
    """Images were resized to a side that nobody chose. That is right only if no other fits."""
    unasked = isinstance(data.resized, int) and not (data.source or {}).get("size")
    if unasked and accepts(model, np.zeros((2, 224, 224, data.shape[2]), np.float32)):
        raise InputError(
            f"The images of {data.name} must be resized, and {name} takes them at any size. Give "
            "the side that it gets in use as --size."
        )


def _check_same_inputs(model: dict[str, Any], name: str, data: Dataset) -> None:
    shape, columns = tuple(model["input_shape"]), tuple(model["columns"])
    pixels = model["pixels"]  # None if it was saved without its data.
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


def _checked(role: str, function: Encode, subject: Subject, data: Dataset) -> tuple[Traced, bool]:
    """With whether it is random."""
    x, name = data.x_test[:8], subject.name
    whole = as_traced(with_finite_logits(function) if role == "logits" else function)
    layout = "(n, columns)" if data.is_table else "(n, height, width, channels)"
    fix = f"It must be differentiable JAX code that takes a float32 batch {layout}."
    modes = " Call eval() on an NNX model, and wrap an Equinox one in filter_vmap."
    with blamed(f"{name} failed on a batch of shape {x.shape}", fix + modes):
        random = bool(draws_of(whole, x))
        model = one_draw(whole) if random else whole
        output = jax.eval_shape(model, x)
    if not hasattr(output, "dtype") or not jnp.issubdtype(output.dtype, jnp.floating):
        raise InputError(f"The {role} function of {name} must return one array of floats.")
    with blamed(f"{name} has no gradient", fix):
        jax.eval_shape(jax.grad(lambda point: model(point).sum()), x)
    check_model(name, whole, in_jax_floats(data.x_test[:FEW]), random)
    return whole, random


def _wrapped(module: Any, name: str, x: np.ndarray, channels_first: bool, told: bool) -> Encode:
    """A PyTorch module gets images with the channels as asked, unless only the other way works."""
    model = from_torch(module, channels_first=channels_first and x.ndim == 4)
    if x.ndim != 4:
        return model
    try:
        jax.eval_shape(model, x)
    except InputError as error:
        channels_first = not channels_first
        model = from_torch(module, channels_first=channels_first)
        try:
            jax.eval_shape(model, x)
        except InputError:
            raise InputError(f"{name} cannot be run. {error}") from None
    layout = "channels, height, width" if channels_first else "height, width, channels"
    if told:
        note(f"{name} gets images as (n, {layout}).")
    return model
