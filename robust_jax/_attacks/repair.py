"""Stand-ins for a model whose gradients mislead (Athalye et al. 2018).

Each operation that saturates, rounds or steps is a site. A stand-in has a smooth function there,
as wide as the values that the site meets. It only steers attacks: the model judges every point.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from .._backend.devices import across_devices
from .._backend.foreign import OPAQUE
from .._core.callables import Traced
from .._core.replay import CALLS, Operation, Replay, Varying

LEFT_ALONE = "robust_jax_finite"  # A jitted function of ours around the model.

# Where each curve's slope has fallen to about a hundredth.
_CURVES = {"tanh": 3.0, "logistic": 6.0, "erf": 2.1, "erfc": 2.1, "exp": 5.0, "expm1": 5.0}
_CURVES |= {"exp2": 7.0, "atan": 10.0}
_ROUNDINGS = {"round", "floor", "ceil"}
_COMPARISONS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
_SATURATING = {"relu", "relu6", "_softmax"}  # Of those that JAX gives derivatives of their own.
# What may happen to a truth value or a whole number before it is a float again.
_PASSING = {"reshape", "broadcast_in_dim", "squeeze", "transpose", "slice", "concatenate"}
_PASSING |= {"add", "sub", "mul", "neg", "max", "min", "clamp"}
# A site is suspect if these shares of its values are in a flat part.
_FLAT, _DEEP, _CAPPED = 0.25, 0.001, 0.05
_FADED = 0.8  # Of an attack's steps.


@dataclasses.dataclass(frozen=True)
class _Leads:
    """The twin of an argmax: each score less the greatest."""

    values: Array


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.floating)


class _Softened(Replay):
    """With no `widths` it is the model itself, and notes each site's size and suspicion.

    A width of 0 leaves a site as it is. Unless `smooth`, only the derivatives change.
    """

    def __init__(self, widths: Array | None = None, smooth: Any = False) -> None:
        super().__init__()
        self.widths, self.smooth = widths, smooth

    def enters(self, operation: Operation) -> bool:
        params = operation.equation.params
        if not operation.name.startswith("custom_"):
            return params.get("name") != LEFT_ALONE
        inner = params[CALLS[operation.name]].jaxpr
        if inner.debug_info.func_name == OPAQUE:  # As PyTorch's, the only gradient there is.
            return False
        if inner.debug_info.func_name in _SATURATING:
            return True
        if "/jax/_src/" in inner.debug_info.func_src_info.replace("\\", "/"):
            return False
        self._site(jnp.ones(()), True)  # The author's derivative may be anything.
        return True

    def _site(self, values: Array, suspect: Any) -> Array:
        """Its width, which is 0 in the pass that takes the notes."""
        values = lax.stop_gradient(values).astype(jnp.float32)
        values = jnp.where(jnp.abs(values) < 1e9, values, 0)  # Beyond that they are masks.
        self.notes.append(jnp.array([jnp.sqrt(jnp.mean(values**2)), suspect], jnp.float32))
        return jnp.zeros(()) if self.widths is None else self.widths[len(self.notes) - 1]

    def _blend(self, true: Array, soft: Array, width: Array, gain: Any = 1) -> Varying:
        """`gain` undoes the flattening of a curve that was widened, if its values stay."""
        if self.widths is None:
            return Varying(true)
        soft = soft.astype(true.dtype)
        value = lax.stop_gradient(jnp.where(self.smooth, soft, true))
        gain = jnp.where(self.smooth, 1, gain).astype(true.dtype)
        change = jnp.where(jnp.isfinite(soft), soft - lax.stop_gradient(soft), 0)
        return Varying(jnp.where(width > 0, value + gain * change, true))

    def result(self, operation: Operation) -> Varying | None:
        name, values = operation.name, operation.values
        if name == "convert_element_type":
            return self._converted(operation)
        if name == "select_n":
            return self._selected(operation)
        if not _is_float(values[0]):
            return _with_twin(operation)
        if name == "argmax" and tuple(operation.equation.params["axes"]) == (values[0].ndim - 1,):
            return Varying(operation(*values), _Leads(values[0] - values[0].max(-1, keepdims=True)))
        if name in _CURVES and not _is_harmless(operation):
            return self._curve(operation)
        # A softmax subtracts the greatest value with no gradient, which changes nothing.
        stopped = name == "stop_gradient" and not _follows(operation, "reduce_max")
        if name in _ROUNDINGS or stopped:
            return self._blend(operation(*values), values[0], self._site(jnp.ones(()), True))
        if name == "sign" and not _follows(operation, "reduce_sum", "exp"):  # As in logsumexp.
            width = self._site(values[0], True)
            return self._blend(operation(*values), jnp.tanh(_over(values[0], width)), width, width)
        if name in _COMPARISONS:
            return Varying(operation(*values), _COMPARISONS[name] * (values[0] - values[1]))
        if name in ("max", "min") and not all(operation.varying):
            moving, limit = values if operation.varying[0] else values[::-1]
            return self._hinge(moving, limit, name) if _is_a_limit(operation) else None
        if name == "clamp" and operation.varying == [False, True, False]:
            return self._hinge(self._hinge(values[1], values[0], "max").value, values[2], "min")
        return None

    def _curve(self, operation: Operation) -> Varying:
        (x,), flat = operation.values, _CURVES[operation.name]
        shares = [jnp.mean((jnp.abs(x) > limit) & (jnp.abs(x) < 1e9)) for limit in (flat, 3 * flat)]
        # A softmax has values far below its greatest in any network.
        deep = shares[1] > _DEEP if "exp" not in operation.name else False
        width = self._site(x, (shares[0] > _FLAT) | deep)
        wide = jnp.maximum(width, 1)
        return self._blend(operation(x), operation(_over(x, wide)), width, wide)

    def _hinge(self, x: Array, limit: Array, name: str) -> Varying:
        side, true = (1, jnp.maximum(x, limit)) if name == "max" else (-1, jnp.minimum(x, limit))
        limit = jnp.clip(limit, -1e9, 1e9)
        lead = side * (x - limit)
        width = self._site(lead, _is_stuck(lead, limit))
        return self._blend(true, limit + side * width * jax.nn.softplus(_over(lead, width)), width)

    def _step(self, lead: Array, suspect: Any) -> tuple[Array, Array]:
        """A smooth form of lead > 0, and its width."""
        width = self._site(lead, suspect)
        return jax.nn.sigmoid(_over(lead, width)), width

    def _converted(self, operation: Operation) -> Varying | None:
        (given,), true = operation.operands, operation(*operation.values)
        if _is_float(given.value):
            return Varying(true, None if _is_float(true) or true.dtype == bool else given.value)
        if isinstance(given.twin, _Leads) and not _is_float(true):
            return Varying(true, given.twin)
        if not isinstance(given.twin, Array) or true.dtype == bool:
            return Varying(true)
        if given.value.dtype == bool:
            soft, width = self._step(given.twin, True)
            gain = width
        else:
            soft, width, gain = given.twin, self._site(jnp.ones(()), True), jnp.ones(())
        return self._blend(true, soft, width, gain) if _is_float(true) else Varying(true, soft)

    def _selected(self, operation: Operation) -> Varying | None:
        test, (_, *cases), varying = operation.operands[0], operation.values, operation.varying
        if not varying[0] or test.twin is None or test.value.dtype != bool or all(varying):
            return None
        true, (no, yes) = operation(*operation.values), cases
        if not any(varying[1:]):
            share, width = self._step(test.twin, True)
            soft = no + share * (jnp.clip(yes, -1e9, 1e9) - jnp.clip(no, -1e9, 1e9))
            return self._blend(true, soft, width, width) if _is_float(true) else Varying(true, soft)
        if not _is_float(true):
            return None
        # One side is flat, as in a hard tanh. The other's slope reaches into it.
        moving, flat, lead = (yes, no, test.twin) if varying[2] else (no, yes, -test.twin)
        share, width = self._step(lead, _is_stuck(lead, flat))
        slope = jnp.where(lead < 0, lax.stop_gradient(share), 0)
        change = jnp.where(jnp.isfinite(moving), moving - lax.stop_gradient(moving), 0)
        return self._blend(true, true + slope * change, width)


def _over(x: Array, width: Array) -> Array:
    return x / jnp.where(width > 0, width, 1).astype(x.dtype)


def _is_stuck(lead: Array, level: Array) -> Array:
    """A cap seldom binds. A ReLU is often flat, but not for an example's whole layer."""
    dead = jnp.all(lead < 0, axis=range(1, lead.ndim))
    return jnp.where(jnp.all(level == 0), dead.mean(), jnp.mean(lead < 0)) > _CAPPED


def _with_twin(operation: Operation) -> Varying | None:
    """A truth value's twin is its lead over the threshold, and a whole number's is unrounded."""
    twins = [getattr(each, "twin", None) for each in operation.operands]
    name, values = operation.name, operation.values
    if all(twin is None for twin in twins):
        return None
    if leads := next((twin for twin in twins if isinstance(twin, _Leads)), None):
        true = operation(*values)
        if name == "eq" and true.shape == leads.values.shape:  # That makes it one-hot.
            return Varying(true, leads.values)
        return Varying(true, leads if name in ("reshape", "broadcast_in_dim") else None)
    if values[0].dtype == bool:
        logic: dict[str, Any] = {"not": jnp.negative, "and": jnp.minimum, "or": jnp.maximum}
        function = logic.get(name, operation if name in _PASSING and len(twins) == 1 else None)
        if function is None or any(twin is None for twin in twins):
            return None
        return Varying(operation(*values), function(*twins))
    pairs = zip(values, twins, strict=True)
    floats = [(value if twin is None else twin).astype(jnp.float32) for value, twin in pairs]
    if name in _COMPARISONS:
        return Varying(operation(*values), _COMPARISONS[name] * (floats[0] - floats[1]))
    return Varying(operation(*values), operation(*floats)) if name in _PASSING else None


def _is_harmless(operation: Operation) -> bool:
    """Whether a curve is a gate, as in GELU, or a term of a logarithm of a sum of exponentials."""
    users = operation.users[operation.equation.outvars[0]]
    if "exp" in operation.name:
        return all(each.primitive.name in ("reduce_sum", "log1p") for each in users)
    shape = operation.values[0].shape
    while len(users) == 1 and users[0].primitive.name in ("add", "mul"):
        if not any(isinstance(each, core.Literal) for each in users[0].invars):
            alike = all(each.aval.shape == shape for each in users[0].invars)  # type: ignore[attr-defined]
            return users[0].primitive.name == "mul" and alike
        users = operation.users[users[0].outvars[0]]
    return False


def _follows(operation: Operation, *names: str) -> bool:
    """Whether one of the last few steps on the way to it has these names, from the nearest."""
    makers = {v: step for users in operation.users.values() for step in users for v in step.outvars}
    step: Any = operation.equation
    for _ in range(5):
        sources = (makers.get(each) for each in step.invars if not isinstance(each, core.Literal))
        if (step := next(filter(None, sources), None)) is None:
            return False
        names = names[step.primitive.name == names[0] :]
        if not names:
            return True
    return False


def _is_a_limit(operation: Operation) -> bool:
    literals = (each.val for each in operation.equation.invars if isinstance(each, core.Literal))
    return all(np.isfinite(each).all() for each in literals)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class StandIn:
    """All those of one model share their compiled programs.

    One that is `fading` narrows as an attack goes on, until it is the model itself.
    """

    model: Traced
    widths: Array
    smooth: Array
    fading: Array

    def __call__(self, x: Array, elapsed: Any = 0) -> Array:
        share = jnp.where(self.fading, jnp.maximum(1 - elapsed / _FADED, 0), 1)
        return _Softened(share * self.widths, self.smooth)(self.model, x)


def _notes(model: Traced, x: Array) -> Array:
    (survey := _Softened())(model, x)
    return jnp.array(survey.notes).reshape(-1, 2)


_compiled_notes = across_devices("x", exact=True)(_notes)


@dataclasses.dataclass(frozen=True)
class Sites:
    """A model's sites, as they are on some clean inputs."""

    model: Traced
    sizes: np.ndarray
    suspect: np.ndarray

    @classmethod
    def of(cls, model: Traced, x: np.ndarray) -> "Sites":
        found = np.zeros((0, 2), np.float32)
        if len(jax.eval_shape(_notes, model, x)):
            found = np.asarray(_compiled_notes(model, x))
        return cls(model, np.maximum(found[:, 0], 1e-12), found[:, 1] > 0)

    def stand_in(
        self, suspect: float, others: float = 0, *, smooth: bool = False, fading: bool = False
    ) -> StandIn:
        """The widths of the suspect sites and of the others, over the size of their values."""
        widths = np.float32(self.sizes * np.where(self.suspect, suspect, others))
        return StandIn(self.model, *map(jnp.asarray, (widths, smooth, fading)))

    def stand_ins(self) -> list[StandIn]:
        """The first two are the likeliest to tell whether any is of use."""
        of_suspects = [
            self.stand_in(1, smooth=True),
            self.stand_in(1),
            self.stand_in(0.5, smooth=True, fading=True),
        ]
        of_all = [self.stand_in(0.3, 0.3, fading=True), self.stand_in(0.1, 0.1)]
        of_all += [self.stand_in(1.2, 1.2, fading=True), self.stand_in(0.03, 0.03)]
        return of_suspects + of_all if self.suspect.any() else of_all
