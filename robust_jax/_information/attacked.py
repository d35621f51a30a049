"""Algorithm 1 of Zhu et al. (2020): one batch's mutual information under attack."""

import dataclasses
from collections.abc import Callable

import jax
from jax import Array
from jax.typing import ArrayLike

from .._attacks.pgd import check_steps, pgd
from .._core.callables import Encode, Traced, as_traced, jit_with_models
from .._core.meshes import on_any_mesh
from .._core.messages import InputError
from .._core.threat import Ball, check_inputs
from .bounds import check_negatives, donsker_varadhan

Critic = Callable[[Array, Array], Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AttackedMI:
    """The bound in `nats` at the worst batch found, `x_adv`."""

    nats: Array
    x_adv: Array


def attacked_mi(
    key: Array,
    encode: Encode,
    critic: Critic,
    x: ArrayLike,
    ball: Ball,
    *,
    steps: int = 10,
    step_size: ArrayLike | None = None,
    negatives: ArrayLike | None = None,
) -> AttackedMI:
    """Moves a batch to minimise `donsker_varadhan(critic(x', encode(x')))`.

    The search starts at `x` and acts through both arguments of the critic. The value is
    differentiable in both models with `x_adv` held fixed, so `-nats` is a training loss.

    Args:
        key: Used only where the gradient is zero or NaN.
        encode: Maps inputs (n, ...) to codes (n, ...).
        critic: Maps inputs and codes to all scores: `critic(x, z)[i, j] = T(x_i, z_j)`.
        x: A batch of clean inputs.
        ball: Where each input may move.
        steps, step_size: As in `pgd`.
        negatives: As in `donsker_varadhan`.

    Examples:
        >>> x, ball = jnp.array([[-1.0], [1.0]]), rj.Ball("linf", 0.5, bounds=None)
        >>> result = rj.attacked_mi(jax.random.key(0), lambda x: x, lambda x, z: x @ z.T, x, ball)
        >>> print(result.x_adv.ravel())
        [-0.5  0.5]
    """
    x = check_inputs(x, ball)
    step_size = check_steps(steps, step_size, x, ball)
    mask = None if negatives is None else check_negatives(negatives, len(x))
    models = as_traced(encode), as_traced(critic)
    return _compiled(key, *models, x, ball, step_size, mask, steps=steps)


@on_any_mesh
def _algorithm_1(
    key: Array,
    encode: Traced,
    critic: Traced,
    x: Array,
    ball: Ball,
    step_size: Array | None,
    negatives: Array | None,
    *,
    steps: int,
) -> AttackedMI:
    def loss(point: Array) -> Array:
        scores = critic(point, encode(point))
        if scores.shape != (len(x), len(x)):
            raise InputError(
                f"critic(x, z) must score every pair, as shape {(len(x), len(x))}, "
                f"not {scores.shape}."
            )
        return -donsker_varadhan(scores, negatives=negatives)

    x_adv = pgd(key, loss, x, ball, steps=steps, step_size=step_size, start="clean")
    return AttackedMI(-loss(x_adv), x_adv)


_compiled = jit_with_models(_algorithm_1, "steps")
