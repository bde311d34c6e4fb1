"""Grouped, stratified folds."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

__all__ = ["Folds", "rarest_first"]

FOLDS = 5
MOST_SCORED = 2000  # More photos would cost memory, and hardly sharpen a choice.


@dataclass(frozen=True)
class Folds:
    """Which photos are held out together.

    Attributes:
        fold: Each photo's fold, or -1 if it is always fitted on.
        scored: The held-out photos whose predictions are kept, in rising order.

    Example:

    >>> targets, groups = np.eye(2)[[0, 1] * 10], np.arange(20) // 2
    >>> [(len(fit), len(held)) for fit, held in Folds.across(targets, groups)]
    [(16, 4), (16, 4), (16, 4), (16, 4), (16, 4)]
    """

    fold: np.ndarray
    scored: np.ndarray

    @classmethod
    def given(cls, targets: np.ndarray, is_held: np.ndarray) -> "Folds":
        """One fold: a validation split."""
        return cls._of(np.where(is_held, 0, -1), targets)

    @classmethod
    def across(
        cls, targets: np.ndarray, groups: np.ndarray, seed: int = 0, most: int = MOST_SCORED
    ) -> "Folds":
        """Up to five folds. No group straddles two, and every class is in every fit."""
        strata = _strata(targets)
        count = min(FOLDS, len(np.unique(groups)), np.unique(strata, return_counts=True)[1].max())
        fold = np.full(len(targets), -1)
        if count > 1:
            splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed % 2**32)
            with warnings.catch_warnings(action="ignore"):  # A class may be smaller than `count`.
                for number, (_, held) in enumerate(splitter.split(strata, strata, groups)):
                    fold[held] = number
        for members in targets.T > 0:
            if len(np.unique(fold[members])) == 1:
                fold[np.isin(groups, groups[members])] = -1
        return cls._of(fold, targets, most)

    @classmethod
    def _of(cls, fold: np.ndarray, targets: np.ndarray, most: int = MOST_SCORED) -> "Folds":
        held = np.flatnonzero(fold >= 0)
        count = max(most, 2 * targets.shape[1])
        # Several labels are calibrated to how often they occur, so such photos are drawn evenly.
        order = rarest_first(targets[held]) if (targets.sum(axis=1) == 1).all() else slice(None)
        return cls(fold, np.sort(held[order][:count]))

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each fold: the photos to fit on, and the places in `scored` of those held out."""
        for number in np.unique(self.fold[self.scored]):
            yield (
                np.flatnonzero(self.fold != number),
                np.flatnonzero(self.fold[self.scored] == number),
            )

    def __len__(self) -> int:
        return len(np.unique(self.fold[self.scored]))


def rarest_first(targets: np.ndarray) -> np.ndarray:
    """The photos of each class in turn, so that any first part holds all it can of rare ones."""
    strata = _strata(targets)
    by_stratum = np.argsort(strata, kind="stable")
    turns = np.arange(len(strata)) - np.searchsorted(strata[by_stratum], strata[by_stratum])
    return by_stratum[np.lexsort([by_stratum, turns])]


def _strata(targets: np.ndarray) -> np.ndarray:
    """A photo with several labels goes by its rarest, and one with none has a stratum too."""
    rarest = np.where(targets, targets.sum(axis=0), np.inf).argmin(axis=1)
    return np.where(targets.any(axis=1), rarest, -1)
