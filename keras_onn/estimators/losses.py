"""Log loss, with every class counting alike."""

from typing import Any

import numpy as np
from scipy import special

__all__ = ["activate", "balancing_weights", "photo_weights", "surprise", "to_logits"]

TINY = 1e-7


def activate(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    return special.expit(logits) if multi_label else special.softmax(logits, axis=-1)


def to_logits(probabilities: Any, multi_label: bool, xp: Any = np) -> Any:
    """The inverse of `activate`, for arrays or tensors. Near 1, a sigmoid has lost its digits."""
    if multi_label:
        return xp.log(probabilities + TINY) - xp.log(1 - probabilities + TINY)
    return xp.log(probabilities + TINY**4)


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, and give every class that occurs the same total."""
    _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = 1 / counts[places]
    return weights / weights.sum()


def photo_weights(targets: np.ndarray, multi_label: bool) -> np.ndarray:
    """Balancing weights or, where a photo can have several labels, equal ones."""
    return balancing_weights(targets.argmax(axis=1) * (not multi_label))


def surprise(probabilities: np.ndarray, targets: np.ndarray, multi_label: bool) -> np.ndarray:
    """Each row's log loss; for several labels, the mean over its yes-or-no answers."""
    if multi_label:
        return -np.log(np.where(targets, probabilities, 1 - probabilities) + TINY).mean(axis=-1)
    return -np.log((probabilities * targets).sum(axis=-1) + TINY)
