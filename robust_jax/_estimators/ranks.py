"""A sample as a critic should see it, whatever one-to-one map its columns have been through."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

_MOST_FEATURES = 256
_PER_LEVEL = 10  # Examples of each value, on average, for the values to count as categories.
_FEW, _WAVES = 2, 6


def coded(values: np.ndarray) -> np.ndarray:
    """Each column's normal scores, and for a few columns whatever shows their fine structure.

    Ranks are taken in the data's own precision, so float32 rounds nothing away.
    """
    flat = values.reshape(len(values), -1)
    flat = flat if flat.dtype.kind in "iuf" else flat.astype(np.float64)
    features, room = [], _MOST_FEATURES - flat.shape[1]
    for column in flat.T:
        share = (rankdata(column) - 0.5) / len(column)
        features.append(ndtri(share).astype(np.float32))
        levels = np.unique(share) if room > 0 and values.ndim <= 2 else ()
        if 2 < len(levels) <= min(room, len(column) / _PER_LEVEL):
            features += [share == level for level in levels]  # Their order may mean nothing.
            room -= len(levels)
        elif len(levels) > 2 and flat.shape[1] <= _FEW:
            waves = min(_WAVES, len(column) // 200)
            features += [np.cos(np.pi * k * share) for k in range(1, waves + 1)]
    return np.stack(features, axis=1, dtype=np.float32)
