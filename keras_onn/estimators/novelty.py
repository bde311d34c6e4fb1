"""What is unlike the training photos: a cell by its nearest good one, a photo by a Gaussian."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from keras_onn.estimators.conformal import upper_bound

__all__ = ["EXEMPLARS", "RANK", "Gaussian", "k_centres", "log_nearest", "unfamiliar_limit"]

EXEMPLARS = 2048
RANK = 128
AT_ONCE, SHORTLIST = 16, 128  # Centres that are taken from one shortlist of the farthest rows.
UNFAMILIAR_RATE = 1 / 1500
LEAST_OF_A_BLANK, MOST_OF_A_BLANK = 0.5, 0.8


def k_centres(rows: np.ndarray, count: int = EXEMPLARS) -> np.ndarray:
    """`count` rows that leave no other far from them (Gonzalez, 1985). Too few are repeated.

    A rare but sound detail keeps its exemplar, as in PatchCore (Roth et al., 2022).
    """
    if len(rows) <= count:
        return np.resize(rows, (count, rows.shape[1]))
    lengths, gaps = np.square(rows).sum(axis=1), np.full(len(rows), np.inf, "float32")
    chosen, fresh = [0], [0]
    while len(chosen) < count:
        gaps = np.minimum(gaps, lengths + (lengths[fresh, None] - 2 * rows[fresh] @ rows.T).min(0))
        places = np.argpartition(-gaps, min(SHORTLIST, len(rows) - 1))[:SHORTLIST]
        some, left, fresh = rows[places], gaps[places], []
        for _ in range(AT_ONCE):
            fresh.append(places[best := left.argmax()])
            left = np.minimum(left, np.square(some - some[best]).sum(axis=1))
        chosen += fresh
    return rows[chosen[:count]]


def log_nearest(rows: Any, exemplars: Any, xp: Any = np) -> Any:
    """The logarithm of each row's distance to its nearest exemplar, in NumPy or `keras.ops`."""
    products = xp.matmul(rows, xp.transpose(exemplars))
    nearest = xp.max(products - xp.sum(xp.square(exemplars), axis=1) / 2, axis=1)
    # A whitened cell has a squared length of about its width. The floor is above rounding error.
    return xp.log(xp.maximum(xp.sum(xp.square(rows), axis=1) - 2 * nearest, 0.0) + 1e-2) / 2


class Gaussian(NamedTuple):
    """Probabilistic PCA (Tipping and Bishop, 1999): `RANK` directions, and equal noise in the rest.

    Attributes:
        mean: `(width,)`.
        kernel: `(width, RANK)`. The part of a row that it takes is usual, and does not count.
    """

    mean: Any
    kernel: Any

    @classmethod
    def of(cls, rows: np.ndarray) -> "Gaussian":
        mean, rank = rows.mean(axis=0), min(RANK, len(rows) // 2, rows.shape[1] // 2)
        centred = (rows - mean).astype("float64")
        if len(rows) < rows.shape[1]:
            values, vectors = linalg.eigh(centred @ centred.T)
            vectors = centred.T @ vectors / np.sqrt(values.clip(1e-20))
        else:
            values, vectors = linalg.eigh(centred.T @ centred)
        values, vectors = values[::-1].clip(1e-12), vectors[:, ::-1]
        kernel = vectors[:, :rank] * np.sqrt(1 - values[rank] / values[:rank])
        return cls(mean, np.pad(kernel, [(0, 0), (0, RANK - rank)]).astype("float32"))

    def distance(self, rows: Any, xp: Any = np) -> Any:
        """Each row's Mahalanobis distance, times the noise's deviation."""
        centred = rows - self.mean
        usual = xp.sum(xp.square(xp.matmul(centred, self.kernel)), axis=1)
        return xp.sqrt(xp.maximum(xp.sum(xp.square(centred), axis=1) - usual, 1e-12))


def unfamiliar_limit(own: np.ndarray, blanks: np.ndarray) -> float:
    """The distance past which a photo is of something else.

    Args:
        own: The distances of held-out photos.
        blanks: Those of blank frames, which show how far away "something else" is. Where photos
            are much alike, that leaves room for a change of light. Where they are few, it keeps a
            cautious limit from admitting everything.
    """
    limit = float(np.exp(min(upper_bound(np.log(own), UNFAMILIAR_RATE), 50)))
    usual = np.quantile(own, 0.99)
    if not len(far := blanks[blanks > usual]):
        return limit
    blank = far.min()
    # Other subjects may be several times nearer than a blank, so the room is a ratio.
    least = min(LEAST_OF_A_BLANK * blank, np.sqrt(usual * blank))
    return float(np.clip(limit, least, max(MOST_OF_A_BLANK * blank, (usual + blank) / 2)))
