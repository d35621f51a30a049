"""Working beside a user's mesh, whose explicit axes would refuse most of our array code."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from .callables import Traced

Function = TypeVar("Function", bound=Callable[..., Any])


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array)


def _explicit_mesh(arrays: list[Array]) -> Any:
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def undivided(x: Array) -> Array:
    """On the mesh of the context, and tied to none of its axes."""
    return jax.sharding.reshard(x, PartitionSpec())


def whole(x: Array) -> Array:
    """On every device, if it was divided along explicit axes."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return x
    return jax.sharding.reshard(x, NamedSharding(sharding.mesh, PartitionSpec()))


def on_any_mesh(function: Function) -> Function:
    """Lets the compiler choose the shardings inside a function. Put `jax.jit` around it.

    A result is divided as an argument of its shape is, or else as one of its length.
    """

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        arrays = [leaf for leaf in jax.tree.leaves(args, is_leaf=callable) if _is_array(leaf)]
        if (mesh := _explicit_mesh([*filter(_is_array, jax.tree.leaves(args))])) is None:
            return function(*args, **static)
        automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
        specs = {a.shape: spec for a in arrays[::-1] if any(spec := jax.typeof(a).sharding.spec)}

        def divided(a: Array) -> Array:
            rows = (PartitionSpec(s[0]) for shape, s in specs.items() if shape[:1] == a.shape[:1])
            spec = specs.get(a.shape) or next(rows, PartitionSpec())
            return jax.sharding.reshard(a, NamedSharding(mesh, spec))

        def inside(tree: Any) -> Any:
            return jax.tree.map(lambda a: undivided(a) if _is_array(a) else a, tree)

        def outside(model: Callable[..., Any], x: Array, *others: Array) -> Any:
            # All pairs of two batches can be formed there only if the second is whole.
            with jax.sharding.use_abstract_mesh(mesh):
                found = model(divided(x), *map(undivided, others))
            return inside(found)

        def either(model: Callable[..., Any], *inputs: Array) -> Any:
            try:
                return inside(model)(*inputs)
            except ValueError as error:
                if "AbstractMesh" not in str(error):
                    raise
            # It closes over arrays of the user's mesh, and so must run on that.
            return outside(model, *inputs)

        def moved(value: Any) -> Any:
            if callable(value):
                return Traced([], lambda _: functools.partial(either, value))
            return inside(value)

        with jax.sharding.use_abstract_mesh(automatic):
            found = function(*jax.tree.map(moved, args, is_leaf=callable), **static)
        return jax.tree.map(divided, found)

    return cast(Function, call)


def off_the_mesh(procedure: Function) -> Function:
    """Runs a procedure outside any `jax.set_mesh`, since it divides its batches itself."""

    def freed(leaf: Any) -> Any:
        if not _is_array(leaf) or isinstance(leaf, jax.core.Tracer):
            return leaf
        if not jax.typeof(leaf).sharding.mesh.explicit_axes:
            return leaf
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            data = jnp.asarray(np.asarray(jax.random.key_data(leaf)))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return jnp.asarray(np.asarray(leaf))

    def moved(value: Any) -> Any:
        leaves, structure = jax.tree.flatten(value)
        after = [freed(leaf) for leaf in leaves]
        same = all(map(operator.is_, after, leaves))
        return value if same else jax.tree.unflatten(structure, after)

    @functools.wraps(procedure)
    def call(*args: Any, **kwargs: Any) -> Any:
        on_one = not jax.sharding.get_abstract_mesh().empty
        with jax.set_mesh(None) if on_one else contextlib.nullcontext():
            return procedure(*map(moved, args), **{name: moved(v) for name, v in kwargs.items()})

    return cast(Function, call)
