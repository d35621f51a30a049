"""Each example's nearest others."""

import numpy as np
from sklearn.neighbors import NearestNeighbors


def nearest_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """Indices of shape (n, count + 1): each example itself, then its nearest others."""
    search = NearestNeighbors(n_neighbors=min(count, len(points) - 1), algorithm="brute")
    others = search.fit(points).kneighbors(return_distance=False)
    return np.column_stack([np.arange(len(points)), others]).astype(np.int32)
