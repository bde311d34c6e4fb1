"""What every look returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_onn.runs import Classifier

Logits = np.ndarray | None  # What a committee advises its lead: a row for each image.


class Answers(NamedTuple):
    probabilities: np.ndarray
    passes: np.ndarray
    score: np.ndarray
    unfamiliar: np.ndarray


class Evidence(NamedTuple):
    """One photo's answer, and the map that gave it.

    Attributes:
        probabilities, passes, score, unfamiliar: A row of `Answers`.
        cells: `(rows, columns, classes)` logits.
        extent: The share of the photo's height and width that the map spans, 1 or a little more.
        views: The boxes of the views that were read, in order; none for a scan.
    """

    probabilities: np.ndarray
    passes: int
    score: float
    unfamiliar: bool
    cells: np.ndarray
    extent: tuple[float, float] = (1.0, 1.0)
    views: Sequence[Sequence[float]] = ()

    def things(self, model: Classifier) -> np.ndarray:
        """The classes whose evidence to show. A known defect is novel too, which says nothing."""
        is_thing, verdict, best = model.has_evidence(), model.verdict, self.probabilities.argmax()
        if verdict is not None and verdict.normal is not None:
            is_thing[verdict.anomaly] &= best in (verdict.normal, verdict.anomaly)
        return is_thing
