"""Projected gradient ascent."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .._backend.cpu import fast_on_a_cpu
from .._core.callables import as_traced, jit_with_models
from .._core.checks import check_choice, check_count
from .._core.keys import folded
from .._core.meshes import on_any_mesh
from .._core.messages import InputError
from .._core.stochastic import NeedsKey, drawn, mean_over
from .._core.threat import (
    Ball,
    as_lengths,
    check_broadcasts,
    check_inputs,
    mark_invalid,
    move,
    per_example,
    project_offset,
    spread,
)
from .steps import ascend, ascend_in_box, random_offset

Objective = Callable[[Array], Array]


def pgd(
    key: Array,
    objective: Objective,
    x: ArrayLike,
    ball: Ball,
    *,
    steps: int = 10,
    step_size: ArrayLike | None = None,
    restarts: int = 1,
    start: str | ArrayLike = "random",
) -> Array:
    """Maximises `objective` over the ball around `x` (Madry et al. 2018).

    The result is the best point seen, `x` included. It is finite and inside the ball whatever
    the gradient is, and no gradient flows through it.

    Args:
        key: Draws the random starts, and a direction wherever the gradient is zero or NaN.
        objective: Maps a batch to shape (n,), to keep each example's best iterate, or to
            shape (), to keep the batch's. If it is or calls a `Stochastic`, each step follows the
            mean gradient over new keys, and only the last iterates and `x` are compared.
        x: Clean inputs of shape (n, ...).
        ball: Where each input may move.
        steps: Gradient steps in each restart.
        step_size: The length of a step in the ball's norm. By default it falls from twice the
            radius towards 0 along a cosine.
        restarts: Independent runs. All but the first start at random.
        start: "random", "clean" or an array shaped like `x`.

    Examples:
        >>> ball = rj.Ball("l2", 1.0, bounds=None)
        >>> score = lambda x: x @ jnp.array([3.0, 4.0])
        >>> x_adv = rj.pgd(jax.random.key(0), score, jnp.zeros((1, 2)), ball)
        >>> print(f"{x_adv[0, 0]:.2f} {x_adv[0, 1]:.2f}")
        0.60 0.80
    """
    x = check_inputs(x, ball)
    step_size = check_steps(steps, step_size, x, ball)
    check_count("restarts", restarts)
    first: Array | None
    if isinstance(start, str):
        check_choice("start", start, ("random", "clean"))
        first = x if start == "clean" else None
    else:
        first = jnp.asarray(start, x.dtype)
        if first.shape != x.shape:
            raise InputError(f"start has shape {first.shape} but x has {x.shape}; they must match.")
    counts = {"steps": steps, "restarts": restarts, "from_x": first is x}
    arguments = key, as_traced(objective), x, ball, step_size, first
    try:
        return _best_of_restarts(*arguments, **counts, draws=0)
    except NeedsKey as error:
        return _best_of_restarts(*arguments, **counts, draws=error.draws)


def check_steps(steps: int, step_size: ArrayLike | None, x: Array | np.ndarray, ball: Ball) -> Any:
    """Returns the step size in a form that does not recompile."""
    check_count("steps", steps, least=0)
    if step_size is None:
        return None
    step_size = as_lengths("step_size", step_size)
    check_broadcasts("step_size", step_size, x.shape, by_feature=ball.norm == "linf")
    return step_size


def _frozen(objective: Callable[..., Array], *like: Any) -> Callable[..., Array]:
    """With no gradient to whatever it closes over, so that an attack is never differentiated."""
    program = jax.make_jaxpr(lambda *given: jnp.asarray(objective(*given)))(*like)
    constants = lax.stop_gradient(program.consts)
    return lambda *given: jax.core.eval_jaxpr(program.jaxpr, constants, *given)[0]


@on_any_mesh
@fast_on_a_cpu
def _search(
    key: Array,
    objective: Objective,
    x: Array,
    ball: Ball,
    step_size: Array | None,
    first: Array | None,
    *,
    steps: int,
    restarts: int,
    from_x: bool,
    draws: int,
) -> Array:
    x, ball, step_size, first = lax.stop_gradient((x, ball, step_size, first))
    function = _frozen(Partial(drawn, objective), key, x) if draws else _frozen(objective, x)

    def evaluate(point: Array, *keys: Array) -> tuple[Array, Array]:
        value = function(*keys, point)
        if value.shape not in ((), x.shape[:1]):
            raise InputError(
                f"objective must return shape () or ({len(x)},), not {value.shape}. "
                "Reduce it to one value for each example."
            )
        value = value.astype(jnp.promote_types(value.dtype, x.dtype))
        return value.sum(), jnp.where(jnp.isnan(value), -jnp.inf, value)

    slope = jax.grad(evaluate, has_aux=True)

    def score(point: Array) -> Array:
        if not draws:
            return evaluate(point)[1]
        # Every point gets the same keys, so that luck does not choose between them.
        shared = jax.random.fold_in(key, restarts)
        return mean_over(shared, draws, lambda key: evaluate(point, key)[1])

    def keep(best: tuple[Array, Array], point: Array, value: Array) -> tuple[Array, Array]:
        # Ties go to the later point: a saturated objective is flat where the attack has won.
        better = (value >= best[1]) & (value > -jnp.inf)
        return jnp.where(per_example(better, x), point, best[0]), jnp.maximum(value, best[1])

    def restart(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        noise = offset = random_offset(folded(key, index), ball, x)
        if first is not None:
            offset = jnp.where(index == 0, jnp.nan_to_num(first - x), noise)

        offset = project_offset(ball, offset, x)
        if ball.norm == "linf":
            # Ball ∩ box is a box. With its corners found once, a step only has to clip.
            radius = spread(ball.radius, x)
            low, high = (move(ball, project_offset(ball, r, x), x) for r in (-radius, radius))
            start, locate = move(ball, offset, x), lambda point: point
        else:
            start, locate = offset, lambda offset: move(ball, offset, x)

        def step(k: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
            at, best = state
            point = locate(at)
            if draws:
                fresh = jax.random.fold_in(key, restarts + 1 + index * steps + k)
                gradient = mean_over(fresh, draws, lambda key: slope(point, key)[0])
            else:
                gradient, value = slope(point)
                best = keep(best, point, value)
            cosine = ball.radius * (1 + jnp.cos(jnp.pi * k / max(steps, 1)))
            size = spread(cosine if step_size is None else step_size, x)
            if ball.norm == "linf":
                at = ascend_in_box(low, high, at, gradient, size, noise)
            else:
                at = ascend(ball, x, at, gradient, size, noise)
            return at, best

        at, best = lax.fori_loop(0, steps, step, (start, best))
        point = locate(at)
        return keep(best, point, score(point))

    value = score(x)
    if from_x and not draws:
        # The first step scores x anyway, and the compiler drops the unused pass.
        value = jnp.full_like(value, -jnp.inf)
    best, _ = lax.fori_loop(0, restarts, restart, (x, value))
    return lax.stop_gradient(mark_invalid(ball, best, x))


_best_of_restarts = jit_with_models(_search, "steps", "restarts", "from_x", "draws")


def last_iterate(
    key: Array,
    objective: Objective,
    x: Array,
    ball: Ball,
    steps: int,
    step_fraction: ArrayLike,
    clean: bool = False,
) -> Array:
    """PGD for training: fixed steps, without the passes that rank iterates."""
    x = lax.stop_gradient(x)
    objective, noise = _frozen(objective, x), random_offset(key, ball, x)
    size = spread(ball.radius * step_fraction, x)

    def step(_: Array, offset: Array) -> Array:
        gradient = jax.grad(lambda point: objective(point).sum())(x + offset)
        return ascend(ball, x, offset, gradient, size, noise)

    first = jnp.zeros_like(x) if clean else project_offset(ball, noise, x)
    return lax.stop_gradient(x + lax.fori_loop(0, steps, step, first))
