"""A model as a flat list of the operations that depend on its input."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend import core

from .._backend.converted import in_plain_jax, place_of
from .._core.meshes import undivided
from .._core.messages import InputError
from .._core.replay import CALLS
from ..nets._conv import HALVING, robust_jax_halving

_UNCHANGING = {
    "copy",
    "device_put",
    "name",
    "optimization_barrier",
    "reshard",
    "sharding_constraint",
}
# These use their input twice, so bounding their parts one by one would be loose. Each falls to
# its least value at this input, and rises from there.
VALLEYS: dict[str, tuple[Callable[[Array], Array], float]] = {
    "gelu": (jax.nn.gelu, -0.7524614),
    "exact_gelu": (functools.partial(jax.nn.gelu, approximate=False), -0.7517915),
    "silu": (jax.nn.silu, -1.2784645),
    "mish": (jax.nn.mish, -1.1924312),
    "hard_silu": (jax.nn.hard_silu, -1.5),
    "softplus": (jax.nn.softplus, -np.inf),
    "soft_sign": (jax.nn.soft_sign, -np.inf),
}


class NoRule(InputError):
    """`operation` says what cannot be bounded."""

    def __init__(self, operation: str) -> None:
        super().__init__(
            f"There is no bound for the operation {operation}, which the model applies to its "
            "input. Write that part with dense layers, convolutions, pooling and activations, or "
            "bound the layers before it. Attacks still work on the model."
        )
        self.operation = operation


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """A value that depends on the input. Those of its `operands` that are no nodes are constant."""

    name: str
    operands: tuple[Any, ...]
    params: dict[str, Any]
    like: Any
    call: Callable[..., Array]
    place: str | None = None  # Where a PyTorch module has it, in PyTorch's words.

    @property
    def sources(self) -> list["Node"]:
        return [each for each in self.operands if isinstance(each, Node)]

    @property
    def varying(self) -> tuple[bool, ...]:
        return tuple(isinstance(each, Node) for each in self.operands)

    def at(self, *values: Array, constant: Callable[[Any], Any] = lambda same: same) -> Array:
        """Its value when its sources have these."""
        given = iter(values)
        operands = (next(given) if isinstance(o, Node) else constant(o) for o in self.operands)
        return self.call(*operands)


@dataclasses.dataclass(frozen=True)
class Program:
    """The input is the first of `nodes`. `output` is a node, or a constant."""

    nodes: list[Node]
    output: Any

    @property
    def converted(self) -> bool:
        return any(node.place for node in self.nodes)


def program_of(model: Callable[[Array], Array], x: Array) -> Program:
    nodes, output = _traced(model, x)
    for node in nodes:
        for name in VALLEYS:
            _fuse(name, node)
    needed = {output} if isinstance(output, Node) else set()
    for node in reversed(nodes):
        needed.update(node.sources if node in needed else ())
    return Program([nodes[0], *(node for node in nodes[1:] if node in needed)], output)


def _traced(model: Callable[[Array], Array], x: Any) -> tuple[list[Node], Any]:
    try:
        traced, shape = jax.make_jaxpr(lambda x: in_plain_jax(model, x), return_shape=True)(x)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            "The model reads its input's values outside JAX, so it cannot be bounded. Use "
            "jax.numpy for NumPy, and jnp.where for if."
        ) from error
    if not isinstance(shape, jax.ShapeDtypeStruct):
        raise InputError(f"The model must return one array, not {type(shape).__name__}.")
    nodes = [Node("input", (), {}, traced.in_avals[0], lambda: x)]
    return nodes, _walk(traced, nodes[:1], nodes)[0]


@functools.cache
def _pattern(name: str) -> Node:
    """The activation as JAX writes it, with any other activation inside it as one node."""
    nodes, output = _traced(VALLEYS[name][0], np.zeros(2, np.float32))
    for node in nodes if name == "mish" else ():
        _fuse("softplus", node)
    return output


def _fuse(name: str, node: Node) -> None:
    """If the node ends that activation, makes it the whole of it."""
    root: dict[Node, Node] = {}
    if _matches(_pattern(name), node, root):
        node.name, node.operands, node.call = name, (*root.values(),), VALLEYS[name][0]


def _matches(pattern: Any, value: Any, root: dict[Node, Node]) -> bool:
    """Whether both are the same operations on the same constants. `root` gets the input."""
    if not isinstance(pattern, Node):
        known = not isinstance(value, Node | jax.core.Tracer) and np.ndim(value) == 0
        return known and bool(np.float32(value) == np.float32(pattern))
    if not isinstance(value, Node) or value.like.dtype not in (bool, np.float32, np.float64):
        return False
    if pattern.name == "input":
        return root.setdefault(pattern, value) is value
    same = pattern.name == value.name and pattern.params.get("y") == value.params.get("y")
    pairs = zip(pattern.operands, value.operands, strict=False)
    same = same and len(pattern.operands) == len(value.operands)
    return same and all(_matches(own, other, root) for own, other in pairs)


def _walk(program: Any, arguments: Sequence[Any], nodes: list[Node]) -> list[Any]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(name: Any) -> Any:
        return name.val if isinstance(name, core.Literal) else known[name]

    for equation in jaxpr.eqns:
        before = len(nodes)
        found = _results(equation, [*map(read, equation.invars)], nodes)
        for node in nodes[before:]:
            node.place = node.place or place_of(equation)
        known.update(zip(equation.outvars, map(_unless_empty, found), strict=True))
    return [*map(read, jaxpr.outvars)]


def _unless_empty(value: Any) -> Any:
    """An array of no values, as padding and rolling make, is a constant."""
    empty = isinstance(value, Node) and not value.like.size
    return np.zeros(value.like.shape, value.like.dtype) if empty else value


def _results(equation: core.JaxprEqn, operands: list[Any], nodes: list[Node]) -> list[Any]:
    primitive, params, name = equation.primitive, equation.params, equation.primitive.name
    likes: list[Any] = [each.aval for each in equation.invars]
    full: dict[str, Any] = {}
    if "precision" in params:
        full["precision"] = (lax.Precision.HIGHEST,) * 2

    # A model that closes over arrays of explicit mesh axes was traced on those. Bounds are not.
    mesh = jax.sharding.get_abstract_mesh()
    with equation.ctx.manager:
        traced_on = jax.sharding.get_abstract_mesh()
    if moved := bool(traced_on.explicit_axes and not mesh.empty and not mesh.explicit_axes):
        full |= dict.fromkeys({"out_sharding", "sharding"} & params.keys())
        operands = [undivided(each) if isinstance(each, Array) else each for each in operands]

    def call(*values: Any) -> Any:
        with equation.ctx.manager, jax.sharding.use_abstract_mesh(mesh if moved else traced_on):
            return primitive.bind(*values, **primitive.get_bind_params(params | full))

    if name in _UNCHANGING:
        return operands
    if not any(isinstance(each, Node) for each in operands) and not (moved and name in CALLS):
        return call(*operands) if primitive.multiple_results else [call(*operands)]
    if params.get("name") == HALVING and [each.ndim for each in likes] == [4, 4]:
        name, call = HALVING, _halving  # type: ignore[assignment]
    elif name in CALLS:
        return _walk(params[CALLS[name]], operands, nodes)
    elif platforms := params.get("branches_platforms"):
        here = {"cuda", "rocm"} if jax.default_backend() == "gpu" else {jax.default_backend()}
        pairs = zip(params["branches"], platforms, strict=True)
        own = next(branch for branch, names in pairs if not names or here & {*names})
        return _walk(own, operands[1:], nodes)
    elif name in ("split", "unstack"):
        pieces = functools.partial(_pieces, params["axis"], params.get("sizes"))
        return _walk(jax.make_jaxpr(pieces)(*likes), operands, nodes)
    elif isinstance(params.get("precision"), lax.DotAlgorithm | lax.DotAlgorithmPreset):
        name = f"{name} with the algorithm {params['precision']}"
    found = [Node(name, tuple(operands), params, each.aval, call) for each in equation.outvars]
    nodes.extend(found)
    return found


def _halving(x: Array, kernel: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return robust_jax_halving(x, kernel, None, exact=True)


def _pieces(axis: int, sizes: Sequence[int] | None, x: Array) -> list[Array]:
    if sizes is None:
        return [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]
    ends = itertools.pairwise([0, *itertools.accumulate(map(int, sizes))])
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in ends]
