"""The proper losses of Cranko et al. (2019, Section 3), with their canonical links."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._core.arrays import is_concrete
from .._core.checks import check_choice
from .._core.messages import InputError

# Takes NumPy or jax.numpy, and an array of that library.
_Formula = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class _Formulas:
    on_positive: _Formula
    bayes_risk: _Formula
    link: _Formula
    inverse_link: _Formula
    on_margin: _Formula


def _entropy_term(xp: Any, c: Any) -> Any:
    return -c * xp.log(xp.where(c == 0, 1, c))


def _sigmoid(xp: Any, v: Any) -> Any:
    return xp.exp(-xp.logaddexp(0, -v))


_LOSSES = {
    "log": _Formulas(
        on_positive=lambda xp, c: -xp.log(c),
        bayes_risk=lambda xp, c: _entropy_term(xp, c) + _entropy_term(xp, 1 - c),
        link=lambda xp, c: xp.log(c) - xp.log1p(-c),
        inverse_link=_sigmoid,
        on_margin=lambda xp, m: xp.logaddexp(0, -m),
    ),
    "square": _Formulas(
        on_positive=lambda xp, c: (1 - c) ** 2,
        bayes_risk=lambda xp, c: c * (1 - c),
        link=lambda xp, c: 2 * c - 1,
        inverse_link=lambda xp, v: xp.clip((1 + v) / 2, 0, 1),
        # The linear tail keeps the loss convex, which every floor needs.
        on_margin=lambda xp, m: xp.where(m < -1, -m, xp.maximum(1 - m, 0) ** 2 / 4),
    ),
    # Written with arcsinh, since sqrt(1 + m²) - m cancels for large margins.
    "matsushita": _Formulas(
        on_positive=lambda xp, c: xp.sqrt((1 - c) / c) / 2,
        bayes_risk=lambda xp, c: xp.sqrt(c * (1 - c)),
        link=lambda xp, c: (c - 0.5) / xp.sqrt(c * (1 - c)),
        inverse_link=lambda xp, v: _sigmoid(xp, 2 * xp.arcsinh(v)),
        on_margin=lambda xp, m: xp.exp(-xp.arcsinh(m)) / 2,
    ),
}
NAMES = tuple(_LOSSES)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ProperLoss:
    """A loss for two classes that the true class probability minimises.

    Methods work elementwise. JAX arrays give JAX arrays, under any transformation, and anything
    else gives NumPy's float64. A traced probability outside [0, 1] gives NaN.

    Attributes:
        name: "log", "square" or "matsushita".

    Examples:
        >>> loss = rj.ProperLoss("square")
        >>> print(loss.blunt, loss.link(0.75), loss.on_margin(0.5), loss.on_probability(0.75))
        0.25 0.5 0.0625 0.0625
    """

    name: str

    def __post_init__(self) -> None:
        check_choice("loss", self.name, NAMES)

    @property
    def blunt(self) -> float:
        """The loss of always answering 1/2."""
        return float(self.bayes_risk(0.5))

    def on_probability(self, c: ArrayLike) -> Any:
        """The loss of giving the true class probability `c`."""
        return _on_probabilities(_LOSSES[self.name].on_positive, c)

    def on_margin(self, margin: ArrayLike) -> Any:
        """The loss of score v on label y = ±1, where `margin` is y × v. The floors bound this.

        Under a margin of -1 the square loss goes on rising linearly, where the loss of the
        clipped probability stops at 1.
        """
        return _LOSSES[self.name].on_margin(*_with_library(margin))[()]

    def bayes_risk(self, c: ArrayLike) -> Any:
        """The least expected loss when a positive has probability `c`."""
        return _on_probabilities(_LOSSES[self.name].bayes_risk, c)

    def link(self, c: ArrayLike) -> Any:
        """The canonical score of probability `c`: minus the Bayes risk's slope."""
        return _on_probabilities(_LOSSES[self.name].link, c)

    def inverse_link(self, score: ArrayLike) -> Any:
        """The probability of a positive that a canonical score stands for."""
        return _LOSSES[self.name].inverse_link(*_with_library(score))[()]


def _with_library(values: ArrayLike) -> tuple[Any, Any]:
    if isinstance(values, jax.Array):
        return jnp, values.astype(jnp.promote_types(values.dtype, jnp.float32))
    return np, np.asarray(values, np.float64)


def _on_probabilities(formula: _Formula, values: ArrayLike) -> Any:
    xp, c = _with_library(values)
    valid = (c >= 0) & (c <= 1)
    if is_concrete(valid) and not valid.all():
        raise InputError("Probabilities must be from 0 to 1. For scores, use inverse_link first.")
    with np.errstate(divide="ignore"):
        return xp.where(valid, formula(xp, c), xp.nan)[()]
