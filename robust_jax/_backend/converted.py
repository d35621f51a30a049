"""A foreign function in plain JAX: asking for that, and checking that it is the same function."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.callables import Traced, jit_with_models
from .._core.messages import InputError
from .._core.threat import rows
from .cpu import fast_on_a_cpu
from .devices import true_float32

# Whether foreign functions are to be converted. No jit on the way reuses a trace of the other kind.
IN_PLAIN_JAX = jax.make_user_context(False)

_OUTPUTS, _GRADIENTS = 1e-4, 2e-2  # How far a conversion may be off, as shares of their sizes.
_COMPARED, _TINY = 8, 1e-30


class Unconvertible(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The PyTorch module cannot be converted to JAX, which bounds need: {reason}. Change "
            "that part, or bound the layers before it. Attacks and hardening still work on it."
        )
        self.reason = reason


def placed_in(place: str) -> Any:
    """Marks the operations that are traced meanwhile with their place in a foreign model."""
    return jax.named_scope(f"<<{place}>>")


def place_of(equation: Any) -> str | None:
    found = re.search("<<(.*?)>>", str(equation.source_info.name_stack))
    return found and found[1]


def in_plain_jax(model: Callable[[Array], Any], x: Array) -> Any:
    """`model(x)`, with any foreign function in it converted."""
    with IN_PLAIN_JAX(True):
        return model(x)


def conversion_errors(model: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """How far the conversion's outputs are from the model's, and its gradients, in tolerances."""
    ours, our_pull = jax.vjp(functools.partial(in_plain_jax, model), x)
    theirs, their_pull = jax.vjp(model, x)
    direction = jax.random.normal(jax.random.key(0), theirs.shape, theirs.dtype)
    (our_slope,), (their_slope,) = our_pull(direction), their_pull(direction)
    apart = jnp.abs(ours - theirs).max() / (jnp.abs(theirs).max() + _TINY)
    lengths = [jnp.linalg.norm(rows(g), axis=1) for g in (our_slope - their_slope, their_slope)]
    # Where rounding turns a unit or breaks a tie, one example's gradient jumps.
    turned = jnp.median(lengths[0] / (lengths[1] + _TINY))
    return apart / _OUTPUTS, turned / _GRADIENTS


_compiled_errors = jit_with_models(fast_on_a_cpu(conversion_errors, exact=True))


def check_conversion(model: Traced, x: np.ndarray) -> None:
    """On a few examples from all over the data."""
    with true_float32():
        check_errors(*_compiled_errors(model, x[np.linspace(0, len(x) - 1, _COMPARED).astype(int)]))


def check_errors(outputs: Array, gradients: Array) -> None:
    for what, error, unit in (("outputs", outputs, _OUTPUTS), ("gradients", gradients, _GRADIENTS)):
        if not error <= 1:
            raise Unconvertible(
                f"on these inputs the converted {what} differ from its own, by {error * unit:.2g} "
                "of their size"
            )
