"""Making a traced program fast on a CPU, whoever wrote the model.

XLA has a fast CPU kernel for one layout of convolution, and converts to it only outside loops.
Inside a loop any other runs about twenty times slower, and every gradient's has another.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from .convolutions import convolve

Function = TypeVar("Function", bound=Callable[..., Any])
Params = tuple[tuple[str, Any], ...]

ROUNDED = lax.DotAlgorithmPreset.BF16_BF16_F32
_ELSEWHERE = jax.make_user_context(False)
_WIDE = 32  # In a narrower product, rounding the operands costs more than it saves.


def fast_on_a_cpu(function: Function, exact: bool = False) -> Function:
    """Traces `function`, gradients and all, and replays it. Put `jax.jit` around it.

    With `exact`, no form is used that rounds worse than the plain one, and sums stay as they are.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not on_a_cpu():
            return function(*args, **kwargs)
        program, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        found = core.jaxpr_as_fun(_rewritten(program, exact))()
        return jax.tree.unflatten(jax.tree.structure(shapes), found)

    return cast(Function, call)


def for_any_device() -> Any:
    """A context in which programs are traced as for an accelerator, with none of a CPU's forms."""
    return _ELSEWHERE(True)


def on_a_cpu() -> bool:
    if _ELSEWHERE.value:
        return False
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device or jax.default_backend()) == "cpu"


def _rewritten(value: Any, exact: bool) -> Any:
    """The very same object, if it is no program or has nothing to replace."""
    if isinstance(value, core.Jaxpr):
        equations = [_equation(each, exact) for each in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, core.ClosedJaxpr):
        inner = _rewritten(value.jaxpr, exact)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if type(value) is tuple:
        parts = tuple(_rewritten(each, exact) for each in value)
        return value if _same(parts, value) else parts
    return value


def _same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))


def _equation(equation: core.JaxprEqn, exact: bool) -> core.JaxprEqn:
    params = equation.params
    if equation.primitive is core.primitives.conv_general_dilated_p:
        return _replaced(equation, convolve, (*params.items(), ("exact", exact)))
    if equation.primitive is core.primitives.dot_general_p and params["precision"] is ROUNDED:
        (inner, _), (outer, _) = axes = params["dimension_numbers"]
        a, b = (cast(Any, each.aval) for each in equation.invars)
        depth, count = (math.prod(a.shape[i] for i in each) for each in (inner, outer))
        wide = min(depth, *(each.size // max(depth * count, 1) for each in (a, b))) >= _WIDE
        if wide and a.dtype == b.dtype == jnp.float32:
            return _replaced(equation, _multiply_rounded, (("axes", axes),))
        return equation.replace(params={**params, "precision": None})
    types = (getattr(each.aval, "dtype", None) for each in (*equation.invars, *equation.outvars))
    if equation.primitive is core.primitives.dot_general_p and all(
        t == jnp.bfloat16 for t in types
    ):
        return _replaced(equation, _multiply, (("axes", params["dimension_numbers"]),))
    if equation.primitive is core.primitives.reduce_sum_p and not exact:
        x: Any = equation.invars[0].aval
        if x.size and x.dtype == jnp.float32 and tuple(params["axes"]) == (2,) == (x.ndim - 1,):
            return _replaced(equation, _sum_of_features, ())
    if params.get("name") == "rewritten_for_a_cpu":
        return equation  # This has been here.
    if platforms := params.get("branches_platforms"):
        pairs = zip(params["branches"], platforms, strict=True)
        own = next((b for b, names in pairs if not names or "cpu" in names), None)
        branches = tuple(_rewritten(b, exact) if b is own else b for b in params["branches"])
        same = _same(branches, params["branches"])
        return equation if same else equation.replace(params={**params, "branches": branches})
    changed = {name: _rewritten(value, exact) for name, value in params.items()}
    same = _same(changed.values(), params.values())
    return equation if same else equation.replace(params=changed)


def _multiply(a: Array, b: Array, axes: Any) -> Array:
    """A CPU's bfloat16 instructions are used only for a product with a float32 result."""
    wide = lax.dot_general(a, b, axes, preferred_element_type=jnp.float32)
    return wide.astype(jnp.bfloat16)


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    """To bfloat16. XLA vectorises this, and not its own conversion."""
    bits = (lax.bitcast_convert_type(x, jnp.uint32) + 0x8000) >> 16
    return lax.bitcast_convert_type(bits.astype(jnp.uint16), jnp.bfloat16)


_rounded.defjvps(lambda tangent, *_: tangent.astype(jnp.bfloat16))


def _multiply_rounded(a: Array, b: Array, axes: Any) -> Array:
    return lax.dot_general(_rounded(a), _rounded(b), axes, preferred_element_type=jnp.float32)


def _sum_of_features(x: Array) -> Array:
    """As in layer normalisation. XLA would recompute all the residual stream's sums for each."""
    return (x.reshape(-1, x.shape[-1]) @ jnp.ones(x.shape[-1], x.dtype)).reshape(x.shape[:-1])


def _replaced(equation: core.JaxprEqn, form: Callable[..., Array], params: Params) -> core.JaxprEqn:
    operands: list[Any] = [each.aval for each in equation.invars]
    if any(any(each.sharding.spec) for each in operands):
        return equation  # Explicit mesh axes refuse the reshapes.
    with equation.ctx.manager:
        (call,) = jax.make_jaxpr(_compiled(form, params))(*operands).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


@functools.lru_cache(maxsize=1024)
def _compiled(form: Callable[..., Array], params: Params) -> Callable[..., Array]:
    def rewritten_for_a_cpu(*operands: Array) -> Array:
        return form(*operands, **dict(params))

    return jax.jit(rewritten_for_a_cpu)
