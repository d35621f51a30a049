"""Running a model's traced program with some of its operations replaced or watched."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

# Operations that only call another program, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


@jax.jit
def traced_once(model: Callable[[Array], Any], x: Array) -> Any:
    """`model(x)`. Passes over a batch of one shape share a trace of the model through this."""
    return model(x)


@dataclasses.dataclass(frozen=True)
class Varying:
    """A value that depends on the input. A rule may give one that is no float a smooth `twin`."""

    value: Any
    twin: Any = None


def plain(operand: Any) -> Any:
    return operand.value if isinstance(operand, Varying) else operand


@dataclasses.dataclass(frozen=True)
class Operation:
    """One step of a program. `users` has the steps that read each variable of that program."""

    equation: core.JaxprEqn
    operands: list[Any]
    users: dict[Any, list[core.JaxprEqn]]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def values(self) -> list[Any]:
        return [*map(plain, self.operands)]

    @property
    def varying(self) -> list[bool]:
        return [isinstance(each, Varying) for each in self.operands]

    def __call__(self, *values: Any) -> Any:
        primitive = self.equation.primitive
        with self.equation.ctx.manager:
            return primitive.bind(*values, **primitive.get_bind_params(self.equation.params))


def _of_equal_rank(first: Sequence[Any], second: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(first, second, strict=True))


class Replay:
    """Subclasses overrule `result` and `enters`. Make a new one for each pass.

    Attributes:
        notes: Arrays that `result` has appended. Those of a loop are the greatest of its rounds.
    """

    def __init__(self) -> None:
        self.notes: list[Array] = []

    def result(self, operation: Operation) -> Varying | None:
        """For an operation on the input that has one output. None leaves it as it is."""
        raise NotImplementedError

    def enters(self, operation: Operation) -> bool:
        """Whether to look into a call. One with a gradient of its own would lose that."""
        return not operation.name.startswith("custom_")

    def __call__(self, model: Callable[[Array], Any], x: Array) -> Array:
        program = jax.make_jaxpr(lambda x: traced_once(model, x))(x)
        return plain(self._program(program, [Varying(x)])[0])

    def _program(self, program: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
        users = collections.defaultdict(list)
        for equation in jaxpr.eqns:
            for name in equation.invars:
                if not isinstance(name, core.Literal):
                    users[name].append(equation)

        def read(name: Any) -> Any:
            if isinstance(name, core.Literal):
                return jnp.asarray(name.val, name.aval.dtype)  # type: ignore[attr-defined]
            return known[name]

        for equation in jaxpr.eqns:
            found = self._outputs(Operation(equation, [*map(read, equation.invars)], users))
            known.update(zip(equation.outvars, found, strict=True))
        return [*map(read, jaxpr.outvars)]

    def _outputs(self, operation: Operation) -> list[Any]:
        varies, equation = any(operation.varying), operation.equation
        if varies and operation.name == "scan":
            return self._scan(operation)
        if varies and operation.name == "remat2":
            return self._checkpointed(operation)
        if varies and operation.name in CALLS and self.enters(operation):
            return self._program(equation.params[CALLS[operation.name]], operation.operands)
        single = not equation.primitive.multiple_results
        if varies and single and (replaced := self.result(operation)):
            return [replaced]
        found = operation(*operation.values)
        found = [found] if single else found
        return [*map(Varying, found)] if varies else found

    def _apart(self, program: Any, values: Sequence[Any], varying: list[bool], start: int) -> Any:
        """The outputs and the notes of a program that JAX traces on its own, perhaps twice."""
        del self.notes[start:]
        pairs = zip(values, varying, strict=True)
        found = self._program(program, [Varying(v) if varies else v for v, varies in pairs])
        return [*map(plain, found)], self.notes[start:]

    def _checkpointed(self, operation: Operation) -> list[Any]:
        program, start = operation.equation.params["jaxpr"], len(self.notes)
        run = jax.checkpoint(lambda values: self._apart(program, values, operation.varying, start))
        found, self.notes[start:] = run(operation.values)
        return [*map(Varying, found)]

    def _scan(self, operation: Operation) -> list[Any]:
        params, values, start = operation.equation.params, operation.values, len(self.notes)
        # JAX's versions name these counts differently. What is scanned has one more axis outside.
        inner, outer = getattr(params["jaxpr"], "jaxpr", params["jaxpr"]), operation.equation
        carried = _of_equal_rank(inner.outvars, outer.outvars)
        fixed = _of_equal_rank(inner.invars, outer.invars) - carried
        varying = operation.varying
        varying[fixed : fixed + carried] = [True] * carried

        def body(carry: list[Any], row: list[Any]) -> Any:
            arguments = [*values[:fixed], *carry, *row]
            found, notes = self._apart(params["jaxpr"], arguments, varying, start)
            return found[:carried], (found[carried:], notes)

        first, rows = values[fixed : fixed + carried], values[fixed + carried :]
        last, (stacked, notes) = lax.scan(body, first, rows, params["length"], params["reverse"])
        self.notes[start:] = [each.max(axis=0) for each in notes]
        return [*map(Varying, [*last, *stacked])]
