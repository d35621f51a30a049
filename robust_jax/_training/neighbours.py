"""Label-free neighbours: nearest by cosine in the leading principal components."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

_COMPONENTS = 128
_PCA_SAMPLE = 20_000
_WHITENING = 0.15


def nearest_neighbours(x: np.ndarray, count: int) -> np.ndarray:
    """Indices of shape (n, count + 1): each example itself, then its nearest others."""
    flat = x.reshape(len(x), -1)
    if x.ndim == 4 and flat.min() >= 0:
        flat = np.sqrt(flat)  # Makes an image's outline count for more than its brightness.
    sample = flat[:: -(-len(flat) // _PCA_SAMPLE)]
    pca = PCA(min(_COMPONENTS, *sample.shape), random_state=0).fit(sample)
    variance = np.maximum(pca.explained_variance_, 1e-6 * pca.explained_variance_[0])
    points = pca.transform(flat) * variance**-_WHITENING
    if points.shape[1] > 2:  # With fewer components a direction says too little.
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
    search = NearestNeighbors(n_neighbors=min(count, len(x) - 1), algorithm="brute").fit(points)
    others = search.kneighbors(return_distance=False)
    return np.column_stack([np.arange(len(x)), others]).astype(np.int32)
