"""Scores from probabilities."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_onn.data.records import Record

TINY = 1e-7


def encode(records: Sequence[Record], class_names: Sequence[str]) -> np.ndarray:
    """`(records, classes)`: 1 where a record has a class."""
    places = {name: place for place, name in enumerate(class_names)}
    targets = np.zeros((len(records), len(places)), "float32")
    for row, record in zip(targets, records, strict=True):
        row[[places[label] for label in record.labels]] = 1
    return targets


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, and give every class that occurs the same total."""
    _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = 1 / counts[places]
    return weights / weights.sum()


def surprise(probabilities: np.ndarray, targets: np.ndarray, multi_label: bool) -> np.ndarray:
    """Each row's log loss; for several labels, the mean over its yes-or-no answers."""
    if multi_label:
        return -np.log(np.where(targets, probabilities, 1 - probabilities) + TINY).mean(axis=-1)
    return -np.log((probabilities * targets).sum(axis=-1) + TINY)


def log_loss(probabilities: np.ndarray, targets: np.ndarray, multi_label: bool) -> float:
    """The mean `surprise`, with the classes balanced if an image has one."""
    weights = None if multi_label else balancing_weights(targets.argmax(axis=1))
    return float(np.average(surprise(probabilities, targets, multi_label), weights=weights))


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
        scores: The summary: `top1`, `top5`, `balanced` and `recall` by class; or for several
            labels `map`, `exact` and `average_precision` by class. Also `passes` and `images`.
    """

    correct: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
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
        rows.append((label, rank, probabilities.argmax(), probabilities.max(), passes))
        kept += [(record, probabilities)] * multi_label
    labels, ranks, predicted, confidence, used = map(np.array, zip(*rows, strict=True))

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
    scores |= {"passes": float(used.mean()), "images": len(rows)}
    return Outcomes(correct, predicted, confidence, scores)


def paired_gain(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """The gain in accuracy on the same images, with Agresti and Min's 95% interval."""
    wins, losses = (ours & ~theirs).sum(), (~ours & theirs).sum()
    count = len(ours) + 2
    centre = (wins - losses) / count
    margin = 1.96 * np.sqrt((wins + losses + 1) - (wins - losses) ** 2 / count) / count
    return {
        "gain": float((wins - losses) / len(ours)),
        "low": float(max(centre - margin, -1)),
        "high": float(min(centre + margin, 1)),
    }
