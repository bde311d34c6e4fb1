"""Scores from probabilities."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_onn.data.records import Record
from keras_onn.estimators.losses import balancing_weights, surprise


def encode(records: Sequence[Record], class_names: Sequence[str]) -> np.ndarray:
    """`(records, classes)`: 1 where a record has a class."""
    places = {name: place for place, name in enumerate(class_names)}
    targets = np.zeros((len(records), len(places)), "float32")
    for row, record in zip(targets, records, strict=True):
        row[[places[label] for label in record.labels]] = 1
    return targets


def average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """The mean precision at each positive's score. Tied scores count against it."""
    everything, positives = np.sort(scores), np.sort(scores[truth > 0])
    found = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(found / (len(everything) - np.searchsorted(everything, positives))))


@dataclass(frozen=True)
class Outcomes:
    """What a model answered for each image, kept small enough for any number of classes.

    Attributes:
        correct: Whether the answer, or the whole set of labels, is right.
        predicted: The most probable class.
        confidence: Its probability.
        losses: The log loss.
        weights: The image's share in a class-balanced mean.
        scores: The summary: `top1`, `top5`, `balanced` and `recall` by class; or for several
            labels `map`, `exact` and `average_precision` by class. Also `loss`, `passes` and
            `images`. `balanced` is left out if the images are all of one class.
    """

    correct: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    losses: np.ndarray
    weights: np.ndarray
    scores: dict[str, Any]


def score(
    answers: Iterable[tuple[Record, np.ndarray, int]],
    class_names: Sequence[str],
    multi_label: bool = False,
) -> Outcomes:
    """Scores a stream of `(record, probabilities, passes)`."""
    places = {name: place for place, name in enumerate(class_names)}
    rows, kept = [], []
    for record, probabilities, passes in answers:
        label = 0 if multi_label else places[record.labels[0]]
        # Ties rank as in `argmax`, so that equal outputs do not all count as hits.
        rank = (probabilities > probabilities[label]).sum()
        rank += (probabilities[:label] == probabilities[label]).sum()
        targets = np.zeros(len(places))
        targets[[places[name] for name in record.labels]] = 1
        loss = surprise(probabilities, targets, multi_label)
        rows.append((label, rank, probabilities.argmax(), probabilities.max(), loss, passes))
        kept += [(record, probabilities)] * multi_label
    labels, ranks, predicted, confidence, losses, used = map(np.array, zip(*rows, strict=True))

    scores: dict[str, Any]
    if multi_label:
        matrix = np.array([row for _, row in kept])
        targets = encode([record for record, _ in kept], class_names)
        correct = ((matrix >= 0.5) == targets).all(axis=1)
        by_class = {
            name: average_precision(matrix[:, n], targets[:, n])
            for name, n in places.items()
            if targets[:, n].any()
        }
        mean = float(np.mean(list(by_class.values()) or 0))
        scores = {"map": mean, "exact": float(correct.mean()), "average_precision": by_class}
    else:
        correct = ranks == 0
        recall = {class_names[n]: float(correct[labels == n].mean()) for n in np.unique(labels)}
        scores = {
            "top1": float(correct.mean()),
            "top5": float((ranks < 5).mean()),
            "balanced": float(np.mean(list(recall.values()))),
            "recall": recall,
        }
        if len(recall) == 1:
            del scores["balanced"]
    weights = balancing_weights(labels)
    scores |= {"loss": float(weights @ losses), "passes": float(used.mean()), "images": len(rows)}
    return Outcomes(correct, predicted, confidence, losses, weights, scores)
