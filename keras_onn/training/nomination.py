"""Which view of each labelled image shows its label best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_onn.data.records import Record
from keras_onn.inference.metrics import encode
from keras_onn.layers.linear_unifier import normalize
from keras_onn.readout import Moments
from keras_onn.training.features import Features

ROUNDS = 4
SHRINKAGE = 0.01  # Small detail shows in directions of low variance, which shrinkage would bury.
LEAST_CONTRAST = 1.0  # In standard deviations; below it, a class has no evidence of its own.
CLEAR_CONTRAST = 4.0  # Above it, fewer than about one image in a hundred is mistaken.


class Scored(NamedTuple):
    """A batch of images. The last three have a row for each label of each image."""

    records: Sequence[Record]
    views: np.ndarray  # normalised features
    images: np.ndarray
    labels: np.ndarray
    scores: np.ndarray  # of each view, in standard deviations


@dataclass
class Nominator:
    """Finds, for each label of an image, the view that is most like that class's other nominees.

    Likeness is measured after whitening by all views. An image's own nominee is left out, since in
    so many dimensions any view is very like itself.
    """

    features: Features
    mean: np.ndarray
    precision: np.ndarray
    sums: np.ndarray  # of each class's nominees, less the mean
    picks: dict[tuple[str, int], int]  # by digest and class; until then, the mean of the views
    is_present: np.ndarray
    needs_closer_look: bool = False  # The evidence is faint, and lies at the finest level.

    @classmethod
    def fit(cls, features: Features, records: Sequence[Record]) -> "Nominator":
        model = features.model
        width, classes = model.backbone.width, model.num_classes
        moments, sums, sizes = Moments(width, 1), np.zeros((classes, width)), np.zeros(classes)
        for part, batch in features.batches(records):
            views, targets = np.asarray(normalize(batch)), encode(records[part], model.class_names)
            moments.add(views.reshape(-1, width), np.ones((views.size // width, 1)))
            sums += targets.T @ views.mean(axis=1)
            sizes += targets.sum(axis=0)
        mean, precision = moments.whitening(SHRINKAGE)
        sums = (sums - np.outer(sizes, mean)).astype("float32")
        self = cls(features, mean, precision, sums, {}, np.ones(classes, bool))
        for _ in range(ROUNDS):
            contrast = self._renominate(records)
        if not model.multi_label and (contrast >= LEAST_CONTRAST).any():
            # Such a class, "sound" beside "cracked", is known by the lack of any other's evidence.
            self.is_present = (contrast >= LEAST_CONTRAST) | (sizes < sizes.mean())
        finest = [view.level == len(model.geometry.sizes) - 1 for view in model.geometry.views]
        at_finest = [finest[v] for (_, label), v in self.picks.items() if self.is_present[label]]
        is_faint = contrast[self.is_present].mean() < CLEAR_CONTRAST
        self.needs_closer_look = bool(is_faint and np.mean(at_finest) > 0.5)
        return self

    def score(self, records: Sequence[Record], are_known: bool = True) -> Iterator[Scored]:
        """`are_known` says whether the records were among those that this was fitted on."""
        for part, batch in self.features.batches(records):
            views, some = np.asarray(normalize(batch)), records[part]
            images, labels = encode(some, self.features.model.class_names).nonzero()
            centred = views[images] - self.mean
            others = self.sums[labels]
            for row, (image, label) in enumerate(np.column_stack([images, labels]).tolist()):
                pick = self.picks.get((some[image].digest, label))
                own = centred[row].mean(axis=0) if pick is None else centred[row, pick]
                others[row] -= own if are_known else 0
            scores = (centred @ self._unit(others)[..., None])[..., 0]
            yield Scored(some, views, images, labels, scores)

    def _unit(self, sums: np.ndarray) -> np.ndarray:
        directions = sums @ self.precision
        return directions / np.sqrt((directions * sums).sum(axis=1, keepdims=True) + 1e-12)

    def _renominate(self, records: Sequence[Record]) -> np.ndarray:
        """One round. Returns how far each class's own images stand out from the others."""
        sums = np.zeros_like(self.sums)
        picks: dict[tuple[str, int], int] = {}
        directions = self._unit(self.sums).T
        totals = np.zeros((2, 3, len(sums)))  # own and other images; count, sum, sum of squares
        for some, views, images, labels, scores in self.score(records):
            best = scores.argmax(axis=1)
            np.add.at(sums, labels, views[images, best] - self.mean)
            picks |= {(some[i].digest, k): v for i, k, v in zip(images, labels, best, strict=True)}
            strongest = ((views - self.mean) @ directions).max(axis=1)
            strongest[images, labels] = scores.max(axis=1)
            is_own = np.zeros_like(strongest)
            is_own[images, labels] = 1
            powers = strongest ** np.arange(3)[:, None, None]
            totals += np.stack([powers * is_own, powers * (1 - is_own)]).sum(axis=2)
        self.sums, self.picks = sums, picks
        means, squares = (totals[:, n] / np.maximum(totals[:, 0], 1) for n in (1, 2))
        return (means[0] - means[1]) / np.sqrt((squares - means**2).mean(axis=0).clip(1e-12))
