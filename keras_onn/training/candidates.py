"""What a way of training hands back."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_onn.data.records import Record
from keras_onn.inference.metrics import balancing_weights, encode
from keras_onn.runs import Classifier
from keras_onn.training.features import Features

Refit = Callable[[Sequence[Record]], None]
MOST_IMAGES, MOST_VIEWS = 1000, 64_000


@dataclass(frozen=True)
class Sample:
    """Validation images in memory.

    Attributes:
        features: `(images, views, width)`.
        maps: The whole image's feature maps, if the cache keeps them.
        targets: `(images, classes)`, multi-hot.
    """

    features: np.ndarray
    maps: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, features: Features, records: Sequence[Record]) -> "Sample":
        """Enough of `records` to tune on, taken from each class in turn."""
        model = features.model
        turns: Counter[tuple[str, ...]] = Counter()
        ranked = []
        for record in sorted(records, key=lambda record: record.digest):
            # Several labels are calibrated to how often they occur, so they are drawn evenly.
            turns[record.labels] += not model.multi_label
            ranked.append((turns[record.labels], record))
        ranked.sort(key=lambda pair: pair[0])
        size = max(min(MOST_IMAGES, MOST_VIEWS // model.passes), 2 * model.num_classes)
        chosen = [record for _, record in ranked[:size]]
        return cls(*features.read(chosen), encode(chosen, model.class_names))

    def one_mistake(self, multi_label: bool) -> float:
        """The log loss that one wrong answer, at odds of 1 to 9, can add."""
        weights = balancing_weights(self.targets.argmax(axis=1))
        return math.log(10) * (1 / self.targets.size if multi_label else weights.max())

    def views(self, places: Sequence[int] | None) -> "Sample":
        return self if places is None else replace(self, features=self.features[:, list(places)])


@dataclass(frozen=True)
class Candidate:
    """A model fitted on the training split.

    Attributes:
        name: What the table calls it.
        model: The model.
        loss: Its class-balanced validation log loss.
        sample: The validation images, in the model's views.
        refit: Adds records to the fit. The settings and the calibration stay. A model that was
            trained by gradient, or whose calibration would not survive it, has none.
        credit: The loss that it is forgiven, because the training images speak for it.
    """

    name: str
    model: Classifier
    loss: float = 0.0
    sample: Sample | None = None
    refit: Refit | None = None
    credit: float = 0.0


@dataclass
class Result:
    """The model to keep, its rivals, and what the report says about the choice."""

    chosen: Candidate
    rivals: list[Candidate] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    by_passes: list[dict[str, float]] = field(default_factory=list)
