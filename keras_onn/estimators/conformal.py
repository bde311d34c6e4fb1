"""Thresholds that sound photos seldom pass, from their out-of-fold scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

__all__ = ["UsualScores", "check_rate", "upper_bound"]

FEWEST_GROUPS = 19  # With fewer, not even a rate of 5% can be promised for a new group.


def check_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise ValueError(
            f"The rate of false alarms must lie between 0 and 1, such as 0.05. Received: {rate}"
        )


def upper_bound(values: np.ndarray, rate: float) -> float:
    """What a new value exceeds about that often, if the upper half of `values` is normal.

    This is Student's prediction limit, so it is wide for few values, and reaches past all of them.
    Its spread comes from quantiles, which a stray value does not move.
    """
    middle, high = np.quantile(values, [0.5, 0.9])
    spread = (high - middle) / stats.norm.ppf(0.9) * np.sqrt(1 + 1 / len(values))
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
        """What a new group's photo exceeds with a chance of at most `rate`, unless `caveat` says.

        This is split conformal prediction for groups (Lee, Barber and Willett, 2023): each group
        has one vote, and the new one's is cast for infinity.
        """
        check_rate(rate)
        scores, votes = np.array(self.scores), self._votes()
        order = np.argsort(-scores)
        above = np.cumsum(votes[order]) - votes[order]
        allowed = np.flatnonzero(1 + above <= rate * (votes.sum() + 1) + 1e-9)
        if not len(allowed):
            return max(float(scores.max()), upper_bound(scores, rate))
        return float(scores[order[allowed[-1]]])

    def caveat(self, rate: float) -> str:
        """Why `rate` is no promise, or nothing if it is one."""
        groups, votes = len(set(self.groups)), round(self._votes().sum())
        if (needed := int(np.ceil(1 / rate - 1 - 1e-9))) > votes:
            kind = "normal photos" if votes == len(self.scores) else "groups of normal photos"
            return (
                f"A rate of {100 * rate:.3g}% false alarms is an estimate: a promise takes "
                f"{needed:,} held-out {kind}, and there are {votes:,}."
            )
        if groups < votes:
            return (
                f"A rate of {100 * rate:.3g}% false alarms holds for photos like these: a promise "
                f"for new groups takes {max(needed, FEWEST_GROUPS)} groups, and there are {groups}."
            )
        return ""

    def _votes(self) -> np.ndarray:
        _, places, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return 1 / sizes[places] if len(sizes) >= FEWEST_GROUPS else np.ones(len(places))
