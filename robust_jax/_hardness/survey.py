"""Where to look, for a user who has named no radius or pair of classes."""

import math
from typing import Any

import numpy as np

from .._transport import pairwise

_PROBES = 128


def default_radii(x: np.ndarray, y: np.ndarray, norm: str) -> tuple[float, ...]:
    """At most eleven round radii, from 0 to where half of the pairs of different class collide."""
    members = [np.flatnonzero(y == label) for label in np.unique(y)]
    probes = np.concatenate([rows[: max(1, _PROBES // len(members))] for rows in members])
    distances = pairwise.distance_matrix(norm, x[probes], x[probes])
    top = float(f"{np.median(distances[y[probes, None] != y[probes]]) / 2:.3g}") or 1.0
    decade = 10 ** math.floor(math.log10(top / 10))
    step = min(size * decade for size in (1, 2, 2.5, 5, 10) if 10.001 * size * decade >= top)
    return tuple(float(f"{k * step:.6g}") for k in range(math.ceil(top / step - 0.01) + 1))


def closest_classes(x: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    """The two labels whose mean points are nearest."""
    labels = np.unique(y)
    means = pairwise.flat(np.stack([x[y == label].mean(axis=0) for label in labels]))
    distances = pairwise.distance_matrix("l2", means, means)
    np.fill_diagonal(distances, np.inf)
    first, second = np.unravel_index(distances.argmin(), distances.shape)
    return labels[first].item(), labels[second].item()
