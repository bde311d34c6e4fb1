"""Near copies, such as burst shots: photos far closer to each other than to their other kin."""

import numpy as np
from scipy.sparse import coo_array, csgraph
from sklearn.neighbors import NearestNeighbors

__all__ = ["near_copies"]

LONGEST_BURST = 12
CLOSE = 0.35  # Of the distance to a neighbour that cannot be of the same burst.


def near_copies(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each row, which its near copies share.

    The yardstick is each photo's own neighbourhood in its class. Parts from one fixed camera are
    all alike, so none of them stands out as close.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(20, 64))
        >>> numbers = near_copies(np.vstack([rows, rows[:1] + 0.01]), np.zeros(21))
        >>> len(set(numbers)), bool(numbers[0] == numbers[20])
        (20, True)
    """
    if len(features) < 4:
        return np.arange(len(features))
    distances, neighbours = _nearest(features)
    usual = np.full(len(features), np.nan)
    for label in np.unique(labels):
        if (members := labels == label).sum() >= 4:
            usual[members] = _nearest(features[members])[0][:, -1]
    # A class that is too small to give a yardstick borrows the others'.
    usual = np.nan_to_num(usual, nan=np.median(usual[usual >= 0]) if (usual >= 0).any() else 0)
    rows, ranks = (distances < CLOSE * np.minimum(usual[:, None], usual[neighbours])).nonzero()
    links = coo_array((np.ones(len(rows)), (rows, neighbours[rows, ranks])), (len(features),) * 2)
    return csgraph.connected_components(links, directed=False)[1]


def _nearest(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = min(LONGEST_BURST, len(features) // 2)
    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(features).kneighbors()
