"""Giving a trained model the batch statistics of the data at hand, without changing its outputs.

Otherwise the first step that normalises by its batch would meet another function.
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from .._backend.cpu import fast_on_a_cpu
from .._core.messages import InputError, flag
from .._pytorch.model import STATISTICS, host_of, normalisations
from .modules import Bound, Variables, follows_the_batch

_LEAST_STEPS, _LEAST_BATCH = 200, 16

# The paths of a layer's scale, bias, mean and variance, its epsilon, and its inputs' two moments.
Layer = tuple[list[tuple[str, ...]], float, Any, Any]


def updates_statistics(model: Bound, steps: int, batch_size: int, chosen: bool | None) -> bool:
    """A short run could not mend what large steps break, and small batches give noisy ones."""
    possible = bool(jax.tree.leaves(model.variables.get(STATISTICS)))
    if chosen and not possible:
        raise InputError(
            "The model has no batch statistics that can be updated. Leave out "
            f"{flag('update_statistics')}."
        )
    if chosen is None:
        return possible and steps >= _LEAST_STEPS and batch_size >= _LEAST_BATCH
    return chosen


def rebased(model: Bound, x: np.ndarray) -> Bound:
    """With the statistics of `x`, and the scales and biases that make up for them."""
    if not host_of(model.module):
        return dataclasses.replace(model, variables=_of_linen(model, x))
    inputs = model.module.pixels(x) if hasattr(model.module, "pixels") else x
    layers = normalisations(model.module, model.variables, np.array(inputs, np.float32))
    return dataclasses.replace(model, variables=_moved(model.variables, layers))


@jax.jit
@fast_on_a_cpu
def _of_linen(model: Bound, x: Array) -> Variables:
    layers: list[Layer] = []

    def watch(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if follows_the_batch(context):
            layer, given = context.module, args[0] if args else kwargs["x"]
            kept = np.atleast_1d(layer.axis) % given.ndim
            others = tuple(axis for axis in range(given.ndim) if axis not in kept)
            paths = [("params", *layer.path, name) for name in ("scale", "bias")]
            paths += [(STATISTICS, *layer.path, name) for name in ("mean", "var")]
            layers.append((paths, layer.epsilon, given.mean(others), given.var(others)))
        return call(*args, **kwargs)

    with nn.intercept_methods(watch):
        model(x)
    return _moved(model.variables, layers)


def _moved(variables: Variables, layers: list[Layer]) -> Variables:
    flat = flatten_dict(variables, keep_empty_nodes=True)
    for paths, epsilon, mean, variance in layers:
        scale, bias, old_mean, old_variance = (flat[path] for path in paths)
        gain = scale / jnp.sqrt(old_variance + epsilon)
        new = gain * jnp.sqrt(variance + epsilon), bias + gain * (mean - old_mean), mean, variance
        for path, value in zip(paths, new, strict=True):
            flat[path] = jnp.asarray(value, flat[path].dtype)
    return unflatten_dict(flat)
