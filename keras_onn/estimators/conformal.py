"""Thresholds that sound photos seldom pass, from their out-of-fold scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

__all__ = ["UsualScores", "check_rate", "upper_bound"]

FEW = 20


def check_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise ValueError(
            f"The rate of false alarms must lie between 0 and 1, such as 0.05. Received: {rate}"
        )


def upper_bound(values: np.ndarray, rate: float) -> float:
    """What a new value exceeds about that often, if the upper half of `values` is normal.

    This is Student's prediction limit, so it is wide for few values, and reaches past all of them.
    Given enough, its spread comes from quantiles, which a stray value does not move.
    """
    middle, high = np.quantile(values, [0.5, 0.9])
    spread = (high - middle) / stats.norm.ppf(0.9)
    if 1 < len(values) < FEW:
        spread = max(spread, values.std(ddof=1))
    spread *= np.sqrt(1 + 1 / len(values))
    return float(middle + spread * stats.t.isf(rate, max(len(values) - 1, 1)))


class UsualScores(NamedTuple):
    """The scores of normal photos that their model had not seen, and each one's group.

    Example:

    >>> UsualScores(list(range(99)), list(range(99))).threshold(0.05)
    94.0
    """

    scores: Sequence[float]
    groups: Sequence[int]

    def threshold(self, rate: float) -> float:
        """What a new group's photo exceeds at about `rate` or less, unless `caveat` says otherwise.

        This is split conformal prediction, in which the new photo's vote is cast for infinity.
        Groups have equal votes (Lee, Barber and Willett, 2023), which add up to `size`.
        """
        check_rate(rate)
        scores, size = np.array(self.scores), self.size()
        _, places, counts = np.unique(self.groups, return_inverse=True, return_counts=True)
        order = np.argsort(-scores)
        votes = size / len(counts) / counts[places[order]]
        allowed = np.flatnonzero(1 + np.cumsum(votes) - votes <= rate * (size + 1) + 1e-9)
        if not len(allowed):
            return max(float(scores.max()), upper_bound(scores, rate))
        return float(scores[order[allowed[-1]]])

    def size(self) -> float:
        """How many independent photos these are worth: from one a group, if a group's are alike.

        One a group is always safe, but with 30 groups it turns a rate of 5% into one of 2%.
        """
        _, places, counts = np.unique(self.groups, return_inverse=True, return_counts=True)
        ranks = stats.rankdata(self.scores)
        if len(counts) == len(ranks) or not ranks.var():
            return len(counts)
        within = np.square(ranks - (np.bincount(places, ranks) / counts)[places]).sum()
        alike = np.clip(1 - within / (len(ranks) - len(counts)) / ranks.var(ddof=1), 0, 1)
        return float(len(counts) / np.mean(alike + (1 - alike) / counts))

    def caveat(self, rate: float) -> str:
        """Why `rate` is no promise, or nothing if it is one."""
        needed, groups = int(np.ceil(1 / rate - 1 - 1e-9)), len(set(self.groups))
        if groups >= needed:
            return ""
        kind = "normal photos" if groups == len(self.scores) else "groups of normal photos"
        return (
            f"A rate of {100 * rate:.3g}% false alarms is an estimate. There are too few held-out "
            f"{kind} to promise it: {groups:,}, where it takes {needed:,}."
        )
