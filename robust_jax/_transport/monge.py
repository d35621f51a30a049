"""The Monge adversary of Cranko et al. (2019, Section 7), solved exactly."""

import dataclasses
import functools

import jax
import numpy as np
from jax.typing import ArrayLike

from .._backend.devices import true_float64
from .._core.meshes import off_the_mesh
from .._core.messages import InputError
from .._core.threat import Ball, check_points, flat_fixed, flat_radius, project_offset
from . import pairwise, simplex
from .problem import check_classes, check_power

_BATCH = 512


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MongeAdversary:
    """Two classes after the attack that brings them closest. Row k is one matched pair.

    Attributes:
        positives: The moved positive of each pair.
        negatives: The moved negative of each pair.
        weights: Each pair's mass, 1 in all. Give them to whatever trains on these points.
        pairs: Of shape (k, 2): the rows of the two inputs that each pair came from.
        cost: W_power ** power between the moved classes.
        origins: The positives and negatives before the attack.
        ball: The attacker's budget.
    """

    positives: np.ndarray
    negatives: np.ndarray
    weights: np.ndarray
    pairs: np.ndarray
    cost: float
    origins: tuple[np.ndarray, np.ndarray] = dataclasses.field(repr=False)
    ball: Ball

    def move(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Attacks new points, each on its own and inside its ball.

        A point finds the nearest original point of its class, and moves as close as it can to
        where that point's partner ended. An original point repeats its move, or its heaviest one
        if it was split. On new points this is a valid attack, though not the optimal one.

        Args:
            x: New points, shaped like the originals.
            y: 1 for a positive and 0 or -1 for a negative: one for each point, or one for all.
        """
        points, labels = check_points("x", x, self.ball), np.asarray(y)
        if points.shape[1:] != self.positives.shape[1:]:
            raise InputError(
                f"x has shape {points.shape}, but the adversary was solved for examples of shape "
                f"{self.positives.shape[1:]}."
            )
        if labels.shape not in ((), (len(points),)) or not np.isin(labels, (-1, 0, 1)).all():
            raise InputError(
                "y must be 1 for a positive and 0 or -1 for a negative: one label for each point, "
                "or one for all."
            )
        positive = np.broadcast_to(labels > 0, len(points))
        heaviest_first = np.argsort(-self.weights, kind="stable")
        targets = np.empty(points.shape)
        for side, chosen, partners in (
            (0, positive, self.negatives),
            (1, ~positive, self.positives),
        ):
            known, first = np.unique(self.pairs[heaviest_first, side], return_index=True)
            nearest = _nearest(points[chosen], self.origins[side][known])
            targets[chosen] = partners[heaviest_first[first[nearest]]]
        return _shifted(self.ball, points, _projected(self.ball, targets - points))


@off_the_mesh
def monge_adversary(
    positives: ArrayLike,
    negatives: ArrayLike,
    ball: Ball,
    *,
    power: int = 2,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
) -> MongeAdversary:
    """Moves each point inside its ball to minimise the Wasserstein distance between the classes.

    Two points can close their gap by at most its projection on the ball of twice the radius. One
    transport problem over the gaps that remain therefore gives the global optimum. Classes of
    equal size and mass are matched one to one, in the order of the positives. Otherwise a point
    may split into weighted copies that move apart, n + m - 1 pairs at most.

    Args:
        positives: One class, of shape (n, ...).
        negatives: The other, of shape (m, ...), with n × m at most 10⁸.
        ball: One budget for all points. Moved points stay inside its bounds.
        power: 2 minimises W2², as the paper does, and 1 minimises W1. Both are Euclidean.
        a: The positives' relative masses. By default equal.
        b: The negatives' relative masses. By default equal.

    Examples:
        >>> found = rj.monge_adversary([[0.0]], [[3.0]], rj.Ball("l2", 1, bounds=None))
        >>> print(found.positives, found.negatives, found.cost)
        [[1.]] [[2.]] 1.0
    """
    check_power(power)
    x, z, p, q = check_classes(positives, negatives, a, b)
    simplex.check_size(len(x), len(z))
    x, z = check_points("positives", x, ball), check_points("negatives", z, ball)
    costs = remaining_gaps(x, z, ball)
    costs **= power
    plan = simplex.solve(costs, p, q)
    del costs
    x_from, z_from = x[plan.rows], z[plan.columns]
    gaps = z_from.astype(np.float64) - x_from
    # Each moves half of the way, and so stays between the two and inside the bounds.
    half = _projected(ball, gaps / 2)
    left = np.linalg.norm(pairwise.flat(gaps - 2 * half), axis=1)
    return MongeAdversary(
        positives=_shifted(ball, x_from, half),
        negatives=_shifted(ball, z_from, -half),
        weights=plan.mass,
        pairs=np.stack([plan.rows, plan.columns], axis=1),
        cost=float(plan.mass @ left**power),
        origins=(x.copy(), z.copy()),
        ball=ball,
    )


def remaining_gaps(x: np.ndarray, z: np.ndarray, ball: Ball) -> np.ndarray:
    """For each pair, the least Euclidean distance between a point of each one's ball."""
    fixed, reach = flat_fixed(ball, x), 2 * flat_radius(ball, x)
    if not fixed.any():
        return pairwise.matrix(functools.partial(pairwise.residuals, ball.norm, reach), x, z)
    x, z = pairwise.flat(x), pairwise.flat(z)
    gaps = pairwise.distance_matrix("l2", x[:, fixed], z[:, fixed])
    if fixed.all():
        return gaps
    kernel = functools.partial(pairwise.residuals, ball.norm, reach[~fixed])
    return np.hypot(gaps, pairwise.matrix(kernel, x[:, ~fixed], z[:, ~fixed]), out=gaps)


def _nearest(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    best, least = np.zeros(len(x), int), np.full(len(x), np.inf)
    for rows, columns, tile in pairwise.tiles(functools.partial(pairwise.distances, "l2"), x, z):
        closer = tile.min(axis=1) < least[rows]
        best[rows] = np.where(closer, columns.start + tile.argmin(axis=1), best[rows])
        least[rows] = np.minimum(least[rows], tile.min(axis=1))
    return best


_project = jax.jit(lambda ball, offset: project_offset(ball, offset, 0 * offset))


def _projected(ball: Ball, offsets: np.ndarray) -> np.ndarray:
    """Each offset's projection on the ball, in float64 and in batches of one compiled shape."""
    radius = flat_radius(ball, offsets)
    unboxed = Ball(ball.norm, radius if ball.norm == "linf" else radius[0], bounds=None)
    free = pairwise.flat(offsets) * ~flat_fixed(ball, offsets)[None]
    padded = np.pad(free, ((0, -len(offsets) % _BATCH), (0, 0)))
    with true_float64():
        for batch in np.split(padded, len(padded) // _BATCH):
            batch[:] = _project(unboxed, batch)
    return padded[: len(offsets)].reshape(offsets.shape)


def _shifted(ball: Ball, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """x + offsets in at least float32, rounded towards x so that rounding cannot leave the ball."""
    start = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    moved = (start + offsets).astype(start.dtype)
    overshot = np.abs(moved.astype(np.float64) - start) > np.abs(offsets)
    np.nextafter(moved, start, out=moved, where=overshot)
    return moved if ball.bounds is None else np.clip(moved, *ball.bounds).astype(start.dtype)
