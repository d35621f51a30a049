"""Which points an attacker can make identical: those whose balls meet."""

import functools
from collections.abc import Sequence

import numpy as np

from .._core.threat import Ball, flat_fixed, flat_radius
from .._transport import pairwise

NEVER = 255

# 8-bit pixels, and decimals as people type them.
_GRIDS = (255, 10_000)
_ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}
_EPS = float(np.finfo(np.float64).eps)


def restored(values: np.ndarray) -> np.ndarray:
    """In float64, undoing float32's rounding if all values lie on a common grid.

    Pixels often differ by exactly twice the radius, and rounding would break those ties at random.
    """
    exact = np.asarray(values, np.float64)
    for grid in _GRIDS:
        steps = np.round(exact * grid)
        # Far from 0 every float32 is the rounding of some grid point, which then says nothing.
        if np.abs(steps).max() < 2**18:
            single = steps.astype(np.float32)
            # XLA divides by multiplying with the reciprocal, which rounds differently.
            if ((single / grid == exact) | (single * np.float32(1 / grid) == exact)).all():
                return steps / grid
    return exact


def first_collisions(x: np.ndarray, split: int | None, balls: Sequence[Ball]) -> np.ndarray:
    """For each pair, the index of the first ball under which it collides, or `NEVER`.

    Args:
        x: The points.
        split: Compares the points before this row with the rest. None compares all with all.
        balls: Of one norm and rising radius. A radius by feature needs a call of its own.
    """
    points, norm = restored(pairwise.flat(x)), balls[0].norm
    radii = np.stack([restored(flat_radius(ball, x)) for ball in balls])
    # Points that differ in a fixed feature never meet.
    fixed = flat_fixed(balls[0], x)
    kinds = np.unique(points[:, fixed] + 0, axis=0, return_inverse=True)[1] if fixed.any() else None
    # Allow for float64's rounding in the points and in the sums, so that 0.8 - 0.6 <= 0.2.
    reach = 2 * radii * (1 + _EPS * (2 if norm == "linf" else 2 + np.sqrt(points.shape[1])))
    if np.ptp(radii, axis=1).any():
        slack = np.minimum(_EPS * np.abs(points).max(axis=0), 1e-9 * reach[0])
        kernel, limits = functools.partial(pairwise.overshoots, reach[0] + slack), np.zeros(1)
    else:
        slack = _EPS * np.linalg.norm(points, _ORDERS[norm], axis=1).max()
        kernel = functools.partial(pairwise.distances, norm)
        limits = reach[:, 0] + np.minimum(slack, 1e-9 * reach[:, 0])
    codes = np.append(np.arange(len(limits)), NEVER).astype(np.uint8)
    left, right = (points, points) if split is None else (points[:split], points[split:])
    first = np.empty((len(left), len(right)), np.uint8)
    for rows, columns, tile in pairwise.tiles(kernel, left, right, upper=split is None):
        first[rows, columns] = codes[np.searchsorted(limits, tile)]
        if split is None:
            first[columns, rows] = first[rows, columns].T
    if kinds is not None:
        first[kinds[: len(left), None] != kinds[None, -len(right) :]] = NEVER
    return first
