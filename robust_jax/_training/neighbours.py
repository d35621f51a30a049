"""Each example's nearest others."""

import math

import numpy as np
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

MOST_EXACT = 100_000
_LISTINGS = 16
_SAMPLE_PER_CELL = 32


def nearest_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """Indices of shape (n, count + 1): each example itself, then its nearest others.

    Beyond `MOST_EXACT` points a few are missed, and the work grows as n^1.5 and not n².
    """
    count, own = min(count, len(points) - 1), np.arange(len(points))
    if len(points) <= MOST_EXACT:
        return np.column_stack([own, _nearest(points, None, count)]).astype(np.int32)
    found = _within_cells(points, count + 1)
    # Among equal points the example itself may come at any place, or at none.
    others = np.argsort(found == own[:, None], axis=1, kind="stable")[:, :count]
    return np.column_stack([own, np.take_along_axis(found, others, axis=1)]).astype(np.int32)


def _nearest(points: np.ndarray, queries: np.ndarray | None, count: int) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=count, algorithm="brute")
    return search.fit(points).kneighbors(queries, return_distance=False)


def _within_cells(points: np.ndarray, count: int) -> np.ndarray:
    """Lists each point in its nearest few of √n cells. A point searches its own cell's list."""
    cells = math.isqrt(len(points))
    sample = np.random.default_rng(0).permutation(len(points))[: _SAMPLE_PER_CELL * cells]
    means = KMeans(cells, init="random", n_init=1, max_iter=10, random_state=0).fit(points[sample])
    near = _nearest(means.cluster_centers_, points, min(_LISTINGS, cells))
    ends = np.cumsum(np.bincount(near.ravel(), minlength=cells))
    found = np.empty((len(points), count), np.int32)
    for entries in np.split(np.argsort(near.ravel(), kind="stable"), ends[:-1]):
        listed, rank = np.divmod(entries, near.shape[1])
        if len(queries := listed[rank == 0]):
            listed = listed if len(listed) >= count else np.arange(len(points))
            found[queries] = listed[_nearest(points[listed], points[queries], count)]
    return found
