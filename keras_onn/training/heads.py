"""Linear heads solved from cached features, and tuned on validation images."""

from collections.abc import Sequence

import numpy as np

from keras_onn.data.records import Record
from keras_onn.inference.metrics import encode, log_loss
from keras_onn.models import ONN
from keras_onn.readout import Linear, Moments
from keras_onn.training.calibration import balanced_scale, label_scales
from keras_onn.training.candidates import Candidate, Sample
from keras_onn.training.features import Features

SHRINKAGES = (0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)


def solve_head(
    name: str,
    features: Features,
    train: Sequence[Record],
    sample: Sample,
    pooling: str = "mean",
    views: Sequence[int] | None = None,
) -> Candidate:
    """Shrinkage LDA, or ridge regression for several labels, with the lowest validation loss."""
    places = [features.model.views[n] for n in views or range(features.model.passes)]
    model = features.model.replace(unifier=pooling, merge="mean", views=places)
    sample = sample.views(views)
    rows = np.asarray(model.unifier.pool(sample.features))
    moments = Moments(rows.shape[2], model.num_classes)

    def add(records: Sequence[Record]) -> None:
        for part, batch in features.batches(records):
            pooled = np.asarray(
                model.unifier.pool(batch if views is None else batch[:, list(views)])
            )
            targets = encode(records[part], model.class_names).repeat(pooled.shape[1], axis=0)
            moments.add(pooled.reshape(len(targets), -1), targets)

    def solve(shrinkage: float) -> Linear:
        if model.multi_label:
            return moments.ridge(shrinkage / (1 - shrinkage))
        return moments.lda(shrinkage)

    def tune(shrinkage: float) -> tuple[float, float, tuple]:
        linear = solve(shrinkage)
        scores = linear(rows)
        scaling: tuple
        if model.multi_label:
            targets = sample.targets.repeat(scores.shape[1], axis=0)
            scaling = label_scales(scores.reshape(targets.shape), targets)
        else:
            scaling = (balanced_scale(scores, sample.targets),)
        merged = np.asarray(model.merger(linear.scaled(*scaling)(rows)))
        return calibrate(model, merged, sample.targets), shrinkage, scaling

    add(train)
    _, shrinkage, scaling = min(map(tune, SHRINKAGES), key=lambda trial: trial[0])
    loss, *_ = tune(shrinkage)

    def refit(records: Sequence[Record]) -> None:
        add(records)
        model.unifier.set_weights(solve(shrinkage).scaled(*scaling))

    refit([])
    return Candidate(name, model, loss, sample, refit)


def calibrate(model: ONN, merged: np.ndarray, targets: np.ndarray) -> float:
    """Sets the model's factor on merged logits, and returns the log loss with it."""
    if not model.multi_label:
        model.gaze.scales.assign(np.full(len(model.boxes), balanced_scale(merged, targets)))
    return log_loss(np.asarray(model.gaze(merged)), targets, model.multi_label)
