"""Comparing models on the same photos, and the one rule that chooses among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["Difference", "beats_chance", "paired_difference", "select"]


class Difference(NamedTuple):
    """A mean difference, and its standard error."""

    mean: float
    error: float

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%."""
        return self.mean - 1.96 * self.error, self.mean + 1.96 * self.error


def paired_difference(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None
) -> Difference:
    """The weighted mean of `first - second`, over photos. The photos of a group count as one."""
    mean = float(weights @ (first - second))
    residuals = weights * (first - second - mean)
    if groups is not None:
        residuals = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    count = len(residuals)
    variance = np.square(residuals).sum() * count / (count - 1) if count > 1 else np.inf
    return Difference(mean, float(np.sqrt(variance)))


def beats_chance(
    correct: np.ndarray, weights: np.ndarray, classes: int, groups: np.ndarray
) -> bool:
    """Whether guessing would reach this balanced accuracy less than once in 200 times.

    That is strict, because the model is the best of many. A group's photos count as one guess.
    """
    chance = 1 / classes
    variance = chance * (1 - chance) * np.square(np.bincount(groups, weights)).sum()
    return bool(weights @ correct - chance > 2.58 * np.sqrt(variance))


def select(losses: Sequence[np.ndarray], costs: Sequence[float], weights: np.ndarray) -> int:
    """The cheapest candidate within a paired standard error of the best.

    This is the one-standard-error rule of Breiman, Friedman, Olshen and Stone (1984). Equal costs
    go to the lower loss.

    Args:
        losses: For each candidate, its out-of-fold loss on each of the same photos.
        costs: For each candidate, what an answer costs.
        weights: Of the photos, summing to 1.

    Example:
        >>> best, close, poor = np.array([[0.1, 0.3, 0.2], [0.3, 0.2, 0.15], [0.6, 0.7, 0.7]])
        >>> select([best, close, poor], costs=[16, 4, 1], weights=np.full(3, 1 / 3))
        1
    """
    best = min(losses, key=lambda each: weights @ each)
    gaps = [paired_difference(each, best, weights) for each in losses]
    close = [n for n, gap in enumerate(gaps) if gap.mean <= gap.error]
    return min(close, key=lambda n: (costs[n], gaps[n].mean))
