"""What a way of training hands back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_onn.data.records import Record
from keras_onn.inference.metrics import encode
from keras_onn.runs import Classifier
from keras_onn.training.features import Features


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
        turns: Counter[tuple[str, ...]] = Counter()
        ranked = []
        for record in sorted(records, key=lambda record: record.digest):
            turns[record.labels] += 1
            ranked.append((turns[record.labels], record))
        names = features.model.class_names
        ranked.sort(key=lambda pair: pair[0])
        chosen = [record for _, record in ranked[: max(1000, 3 * len(names))]]
        return cls(*features.read(chosen), encode(chosen, names))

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
        refit: Adds records to the fit. The settings and the calibration stay.
    """

    name: str
    model: Classifier
    loss: float = 0.0
    sample: Sample | None = None
    refit: Callable[[Sequence[Record]], None] = lambda records: None


@dataclass
class Result:
    """The model to keep, its rivals, and what the report says about the choice."""

    chosen: Candidate
    rivals: list[Candidate] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    by_passes: list[dict[str, float]] = field(default_factory=list)
