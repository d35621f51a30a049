"""A network that is not in the catalog, stored as the programs that JAX traced from it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .._backend.converted import IN_PLAIN_JAX, Unconvertible, check_conversion
from .._backend.cpu import fast_on_a_cpu, for_any_device
from .._backend.foreign import differentiable
from .._core.callables import STATIC, as_traced, in_chunks
from .._core.messages import InputError, note
from .._pytorch.model import STATISTICS, host_of
from .._pytorch.modules import first_line
from .._store.files import read_arrays
from .._training.modules import Bound, Variables
from .description import PROGRAM

FILE = "program.npz"

PLATFORMS = "cpu", "cuda", "rocm", "tpu"
# A CPU's forms need a fixed batch, and not every model can be traced for one of unknown size.
_CHUNK, _WIDE_CHUNK = 16, 64
_PASSES, _WIDE = ("forward", "backward"), "wide_"

# Array arithmetic and control flow. None of it touches a file, a socket or memory but its own.
_STABLE = """abs add and atan2 bitcast_convert broadcast broadcast_in_dim case cbrt ceil cholesky
clamp compare complex composite concatenate constant convert convolution cosine count_leading_zeros
divide dot dot_general dynamic_slice dynamic_update_slice exponential exponential_minus_one fft
floor gather get_tuple_element if imag iota is_finite log log_plus_one logistic map maximum minimum
multiply negate not optimization_barrier or pad popcnt power real reduce reduce_precision
reduce_window remainder reshape return reverse round_nearest_afz round_nearest_even rsqrt scatter
select select_and_scatter shift_left shift_right_arithmetic shift_right_logical sign sine slice sort
sqrt subtract tan tanh transpose triangular_solve tuple while xor
dynamic_broadcast_in_dim dynamic_conv dynamic_gather dynamic_iota dynamic_pad dynamic_reshape
get_dimension_size real_dynamic_slice"""
_OPERATIONS = {"builtin.module", "func.func", "func.call", "func.return"}
_OPERATIONS |= {f"stablehlo.{name}" for name in _STABLE.split()}
_DIALECTS = "chlo.", "sdy."  # Special functions, and notes on sharding.
_CUSTOM_CALLS = {"Sharding", "mhlo.erf", "mhlo.tan", "mhlo.topk", "shape_assertion"}


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """At full precision, and without the paths of the source files that JAX would record."""
    limit = jax.config.jax_traceback_in_locations_limit  # type: ignore[attr-defined]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.clear_caches()  # Parts that were lowered before have their paths in them.
    try:
        with jax.default_matmul_precision("highest"):
            yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)


def _unknown(program: export.Exported) -> str | None:
    """The first operation that is not plain arithmetic."""
    found: list[str] = []

    def look(operation: Any) -> Any:
        name = operation.name
        if name == "stablehlo.custom_call":
            target = ir.StringAttr(operation.attributes["call_target_name"]).value
            found.extend({target} - _CUSTOM_CALLS)
        elif name not in _OPERATIONS and not name.startswith(_DIALECTS):
            found.append(name)
        return ir.WalkResult.ADVANCE

    with mlir.make_ir_context():
        module = ir.Module.parse(program.mlir_module())
        module.operation.walk(look)
    return next(iter(found), None)


def _probe(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.RandomState(0).uniform(size=(2, *shape)).astype(np.float32)


def arguments(variables: Variables) -> Variables:
    """What training may change. It is stored beside the program, and the rest inside."""
    return {kind: variables[kind] for kind in ("params", STATISTICS) if variables.get(kind)}


def traced(model: Bound, outside: Variables, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The content of the file, for a program that takes the variables `outside` as arguments.

    Its `outputs`, for two made-up inputs, tell later whether some source is still this model's.
    """
    leaves, structure = jax.tree.flatten(outside)

    def forward(leaves: list[Array], x: Array) -> Array:
        variables = {**model.variables, **jax.tree.unflatten(structure, leaves)}
        return dataclasses.replace(model, variables=variables)(x)

    def backward(leaves: list[Array], x: Array, cotangent: Array) -> Array:
        return jax.vjp(lambda point: forward(leaves, point), x)[1](cotangent)[0]

    def serialised(form: Callable[..., Any], size: Any, prefix: str) -> dict[str, np.ndarray]:
        x, found = jax.ShapeDtypeStruct((size, *shape), jnp.float32), {}
        given = (x,), (x, jax.eval_shape(forward, leaves, x))
        for name, function, more in zip(_PASSES, (forward, backward), given, strict=True):
            exported = export.export(jax.jit(form(function)), platforms=PLATFORMS)(leaves, *more)
            if unknown := _unknown(exported):
                raise ValueError(f"it calls {unknown}")
            found[prefix + name] = np.frombuffer(exported.serialize(), np.uint8)
        return found

    try:
        with exporting(), IN_PLAIN_JAX(True):
            programs = serialised(functools.partial(fast_on_a_cpu, exact=True), _CHUNK, "")
            with for_any_device():
                try:
                    programs |= serialised(lambda same: same, export.symbolic_shape("n")[0], _WIDE)
                except Exception:  # The model's own code may raise anything at such a size.
                    programs |= serialised(lambda same: same, _WIDE_CHUNK, _WIDE)
            outputs = jax.jit(forward)(leaves, _probe(shape))
            return programs | {"outputs": np.asarray(outputs, np.float32)}
    except Unconvertible:
        raise
    except (NotImplementedError, ValueError) as error:
        if host_of(model.module):
            raise Unconvertible(f"jax.export cannot store it: {first_line(error)}") from None
        raise InputError(
            f"jax.export cannot store this model ({str(error).strip().splitlines()[0]}). Harden it "
            "with rj.train_encoder, and save the result's weights yourself."
        ) from None


def to_store(
    model: Bound, x: np.ndarray, description: dict[str, Any]
) -> dict[str, np.ndarray] | None:
    """As `traced`, for a model of this description that needs it.

    A PyTorch module that cannot be converted goes without, and the description then says why.
    """
    if description["network"] != PROGRAM:
        return None
    try:
        if host_of(model.module):
            check_conversion(as_traced(model), x)
        return traced(model, arguments(model.variables), x.shape[1:])
    except Unconvertible as error:
        description["unconverted"] = error.reason
        note(f"The module cannot be converted to JAX: {error.reason}. So rj.load will need like=.")
        return None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Program:
    """It has input gradients only, so it can be attacked and not trained.

    It has a `forward` and a `backward` pass for a CPU, and then for any other device.
    """

    trainable: ClassVar[bool] = False

    leaves: list[Array] = dataclasses.field(repr=False)
    forward: tuple[Any, Any] = dataclasses.field(repr=False, metadata=STATIC)
    backward: tuple[Any, Any] = dataclasses.field(repr=False, metadata=STATIC)

    def __call__(self, x: Array) -> Array:
        leaves, kind = jax.lax.stop_gradient(self.leaves), self.forward[0].out_avals[0].dtype

        def backward(leaves: list[Array], x: Array, cotangent: Array) -> Array:
            return _called(self.backward, leaves, x, cotangent.astype(kind))

        forward = functools.partial(_called, self.forward)
        return differentiable(forward, backward, weights=(leaves,))(x.astype(jnp.float32))


def _called(forms: tuple[Any, Any], leaves: list[Array], *arrays: Array) -> Array:
    def run(form: export.Exported, *arrays: Array) -> Array:
        if export.is_symbolic_dim(size := form.out_avals[0].shape[0]):
            return form.call(leaves, *arrays)
        return in_chunks(functools.partial(form.call, leaves), size, *arrays)

    narrow, wide = (functools.partial(run, form) for form in forms)
    return jax.lax.platform_dependent(*arrays, cpu=narrow, default=wide)


def read(folder: Path, outside: Variables) -> Program:
    fix = (
        f"Make it anew from the model's source with robust-jax refresh {folder} file.py:function, "
        "or give rj.load the model as like=."
    )
    if not (path := folder / FILE).is_file():
        raise InputError(f"{path} is missing. {fix}")
    stored = read_arrays(path, fix)
    try:
        # Earlier releases stored one form for every device.
        names = *_PASSES, *(_WIDE + name for name in _PASSES if _WIDE + name in stored)
        found = {name: export.deserialize(bytearray(stored[name])) for name in names}
        unknown = next(filter(None, map(_unknown, found.values())), None)
        for each in () if unknown else found.values():
            least = export.minimum_supported_calling_convention_version
            most = export.maximum_supported_calling_convention_version
            if not least <= each.calling_convention_version <= most:
                raise ValueError(f"its calling convention is {each.calling_convention_version}")
            shapes = [*map(_concrete, each.in_avals)]
            jax.jit(each.call).lower(*jax.tree.unflatten(each.in_tree, shapes)[0])
    except Exception as error:  # The format is JAX's, and it promises to read it for six months.
        said = next(iter(str(error).strip().splitlines()), "")
        raise InputError(f"This JAX cannot run {path} ({said}). {fix}") from None
    if unknown:
        raise InputError(
            f"{path} calls {unknown}, which is not plain arithmetic, so it is not run. {fix}"
        )
    both = ((found[name], found.get(_WIDE + name, found[name])) for name in _PASSES)
    return Program(jax.tree.leaves(outside), *both)


def _concrete(like: Any) -> jax.ShapeDtypeStruct:
    sizes = (_CHUNK if export.is_symbolic_dim(size) else size for size in like.shape)
    return jax.ShapeDtypeStruct((*sizes,), like.dtype)
