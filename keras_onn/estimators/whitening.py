"""What usual cells look like, so that the unusual ones stand out."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from keras_onn.estimators.linear import Linear, Moments

__all__ = ["SKETCH", "Rarest", "Whitening", "damped", "damping"]

SKETCH = 128  # Random directions. They give a cell's length to within 6%.
MOST_WIDTH = 1024
FLOOR = 0.1  # Added to each eigenvalue of the correlations, so that rounding is not magnified.


def damping(rarity: Any) -> Any:
    """The factor on a whitened cell, for arrays or tensors: one over the root of its length.

    Undamped, any glint or speck outscores a faint flaw. At full damping, size says nothing.
    """
    return (rarity + 1e-6) ** -0.25


def damped(cells: Any, classes: int, xp: Any = np) -> Any:
    """The scores that come first in each cell, damped by the sketch that follows them."""
    rarity = xp.mean(xp.square(cells[..., classes:]), axis=-1, keepdims=True)
    return cells[..., :classes] * damping(rarity)


class Whitening(NamedTuple):
    """PCA whitening of standardised features.

    Attributes:
        whiten: Makes the cells that it was fitted on uncorrelated.
        sketch: `whiten`, then a random projection. The mean square is a cell's `rarity`.
    """

    whiten: Linear
    sketch: Linear

    @classmethod
    def of(cls, moments: Moments) -> "Whitening":
        mean, covariance = moments.mean_and_covariance()
        variances = covariance.diagonal().clip(0)
        deviations = np.sqrt(variances + 1e-4 * variances.mean() + 1e-12)  # Some units are dead.
        values, vectors = linalg.eigh(covariance / np.outer(deviations, deviations))
        values, vectors = values[-MOST_WIDTH:].clip(0), vectors[:, -MOST_WIDTH:]
        kernel = vectors / np.sqrt(values + FLOOR) / deviations[:, None]
        # Orthonormal columns or, for fewer features than `SKETCH`, orthonormal rows.
        noise = np.random.default_rng(0).normal(size=(max(len(values), SKETCH), SKETCH))
        directions = linalg.qr(noise, mode="economic")[0][: len(values)]
        usual = (values / (values + FLOOR)) @ np.square(directions).mean(axis=1)
        whiten = Linear(kernel, -mean @ kernel).scaled(1.0)
        return cls(whiten, whiten.then(directions / np.sqrt(usual + 1e-12)))

    def principal(self) -> Linear:
        """`whiten`, for the `SKETCH` directions in which cells vary most. The rest is noisier."""
        width = self.whiten.kernel.shape[1]
        return self.whiten.then(np.eye(width, SKETCH)[::-1])

    def rarity(self, cells: np.ndarray) -> np.ndarray:
        """How unusual each row is: its squared Mahalanobis distance, over the usual one."""
        return np.square(self.sketch(cells)).mean(axis=-1)


class Rarest:
    """The `count` rarest of a stream of cells."""

    def __init__(self, whitening: Whitening, count: int) -> None:
        self.whitening, self.count = whitening, count
        self._cells = np.zeros((0, len(whitening.whiten.kernel)), "float32")
        self._rarities = np.zeros(0, "float32")

    def add(self, cells: np.ndarray) -> None:
        rarities = self.whitening.rarity(cells)
        is_in = rarities > (self._rarities[-1] if len(self._cells) == self.count else -1)
        rarities = np.concatenate([self._rarities, rarities[is_in]])
        order = np.argsort(-rarities, kind="stable")[: self.count]
        self._cells = np.concatenate([self._cells, cells[is_in]])[order]
        self._rarities = rarities[order]

    def bag(self) -> np.ndarray:
        """Rarest first, whitened and damped. If too few came, the last repeats."""
        rows = self.whitening.whiten(self._cells) * damping(self._rarities)[:, None]
        return np.pad(rows, [(0, self.count - len(rows)), (0, 0)], "edge")
