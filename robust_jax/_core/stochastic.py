"""Models that are random on purpose."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from .callables import STATIC, Encode, Traced, as_traced
from .checks import check_count
from .messages import InputError

# The keys of the pass that is being traced. No jit on the way can reuse another pass's trace.
_KEYS = jax.make_user_context(None)


class NeedsKey(InputError):
    """Raised inside whatever wraps a `Stochastic`, which is how a procedure learns of one."""

    def __init__(self, draws: int) -> None:
        super().__init__(
            "The model is random, so call it with a key, as model(key, x). Only pgd, "
            "robust_accuracy, train_head and robust-jax audit draw the keys themselves."
        )
        self.draws = draws


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Stochastic:
    """A model or an objective that is random on purpose, as by dropout or noise.

    `pgd`, `robust_accuracy` and an audit follow its mean gradient over several keys (Athalye et al.
    2018). Its accuracy is the expected one, and is scored on keys that no attack has seen.

    Call it as `model(key, x)`. Inside a function that you give to one of those, `model(x)` works.

    Attributes:
        function: Maps a key and a batch to a batch.
        draws: The keys that each gradient is averaged over. Raise it if the noise is large.

    Examples:
        >>> noisy = rj.Stochastic(lambda key, x: x + 0.5 * jax.random.normal(key, x.shape))
        >>> x, y = np.tile([1.0, 0.0], (64, 1)), np.zeros(64, int)
        >>> ball = rj.Ball("linf", 0.5, bounds=None)
        >>> print(f"{rj.robust_accuracy(jax.random.key(0), noisy, x, y, ball).robust:.1f}")
        0.5
    """

    function: Callable[[Array, Array], Array]
    draws: int = dataclasses.field(default=16, kw_only=True, metadata=STATIC)

    def __post_init__(self) -> None:
        check_count("draws", self.draws)

    def __call__(self, *arguments: Any) -> Array:
        if not callable(self.function):
            kind = type(self.function).__name__
            raise InputError(f"Stochastic takes a function of a key and a batch, not {kind}.")
        if len(arguments) != 1:
            return self.function(*arguments)
        if _KEYS.value is None:
            raise NeedsKey(self.draws)
        return self.function(next(_KEYS.value), *arguments)


def drawn(model: Encode, key: Array, x: Array) -> Array:
    """`model(x)`, in which each `Stochastic` gets a key of its own from this one."""
    with _KEYS(jax.random.fold_in(key, number) for number in itertools.count()):
        return model(x)


def draws_of(model: Encode, x: Any) -> int:
    """The keys to average its gradients over, or 0 if it is not random."""
    try:
        jax.eval_shape(as_traced(model), np.asarray(x[:2]))
    except NeedsKey as error:
        return error.draws
    return 0


def one_draw(model: Encode, key: Array | None = None) -> Traced:
    """A random model as a function of the batch alone."""
    return as_traced(Partial(drawn, as_traced(model), jax.random.key(0) if key is None else key))


def settled(model: Encode, x: Array | np.ndarray) -> Traced:
    """Any model as a function of the batch alone, for checks and timings."""
    return one_draw(model) if draws_of(model, x) else as_traced(model)


def mean_over(key: Array, draws: int, function: Callable[[Array], Any]) -> Any:
    """The mean of `function(key)` over so many keys, taken one at a time."""
    found = lax.map(function, jax.random.split(key, draws))
    return jax.tree.map(lambda each: each.mean(axis=0), found)
