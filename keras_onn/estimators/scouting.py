"""Coarse to fine: which tiles of a photo are worth reading, by the hints of a coarser level."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_onn.estimators.losses import photo_weights
from keras_onn.estimators.selection import paired_difference
from keras_onn.estimators.stopping import are_rare
from keras_onn.estimators.whitening import SKETCH, damped
from keras_onn.tiling import LOWEST, Tiling

__all__ = ["Scouting", "fit_scouting", "is_harmless"]

MARGIN = 0.01  # The balanced accuracy that skipping tiles may cost.
# The shares of all tiles that are tried in turn.
SHARES = np.geomspace(0.7, 0.005, 36)


class Scouting(NamedTuple):
    """A tile's hint is the strongest coarse evidence in it, for any class.

    Where one place stands out, only that is read. Where none does, the photo is read widely.

    Attributes:
        bias: `(classes,)`, on the coarse cells' scores.
        gap: A tile is read if its hint is this close to the photo's best,
        line: and at least this high. The best is always read.
    """

    bias: Any = 0.0
    gap: Any = -LOWEST
    line: Any = LOWEST

    def wanted(
        self, cells: Any, size: Any, level: Any, tiling: Tiling, stride: int, xp: Any = np
    ) -> Any:
        """For each tile of `level`, whether to read it, from the photo's `cells` at `size`."""
        classes = np.shape(self.bias)[0]
        logits = damped(cells[..., : classes + SKETCH], classes, xp) + self.bias
        return self.among(tiling.maxima(xp.max(logits, axis=-1), size, level, stride, xp), xp)

    def among(self, hints: Any, xp: Any = np) -> Any:
        best = xp.max(hints)
        return hints >= xp.minimum(xp.maximum(best - self.gap, self.line), best)


def fit_scouting(
    hints: Sequence[np.ndarray], is_safe: Callable[[list[np.ndarray]], bool]
) -> Scouting:
    """Narrows the gap and then raises the line, each until the first step that is not safe.

    Args:
        hints: For each photo, its tiles' out-of-fold hints.
        is_safe: Whether it does no harm to read only these tiles of each photo.
    """
    rule, gaps = Scouting(), np.concatenate([each.max() - each for each in hints])
    trials = {
        "gap": np.quantile(gaps, SHARES),
        "line": np.quantile(np.concatenate(hints), 1 - SHARES),
    }
    for name, values in trials.items():
        for value in values.tolist():
            trial = rule._replace(**{name: value})
            if not is_safe([trial.among(each) for each in hints]):
                break
            rule = trial
    return rule


def is_harmless(
    full: np.ndarray, fewer: np.ndarray, targets: np.ndarray, multi_label: bool, normal: int | None
) -> bool:
    """Whether the probabilities from `fewer` tiles are as good as those from all.

    This is a test of non-inferiority, within `MARGIN` and by one standard error. The error counts
    one more photo of the smallest class as lost, so a small sample permits nothing. No photo of a
    rare class may lose its answer, and fewer false alarms never make up for a missed defect.
    """
    before, after = (
        (x >= 0.5) == targets if multi_label else x.argmax(axis=1) == targets.argmax(axis=1)
        for x in (full, fewer)
    )
    if multi_label:  # Each label that is there counts as a photo. The others can only gain.
        photos, labels = targets.nonzero()
        before, after = before[photos, labels], after[photos, labels]
        targets = np.eye(targets.shape[1])[labels]
    if normal is not None:
        after = np.where(targets[:, normal], before, after)
    if (before & ~after)[are_rare(targets.sum(axis=0))[targets.argmax(axis=1)]].any():
        return False
    weights = photo_weights(targets, False)
    harm = paired_difference(before.astype(float), after.astype(float), weights)
    return bool(harm.mean + np.hypot(harm.error, weights.max()) <= MARGIN)
