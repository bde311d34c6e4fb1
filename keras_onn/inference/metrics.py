"""Scores from probabilities."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

from keras_onn.data.records import Record
from keras_onn.estimators.losses import TINY, balancing_weights, surprise
from keras_onn.models.classes import ANOMALY, place_of_anomaly


class Answer(NamedTuple):
    """What a model said of a record. Without a `score`, the odds against the normal class serve."""

    record: Record
    probabilities: np.ndarray
    passes: int
    score: float | None = None
    unfamiliar: bool = False


def encode(records: Sequence[Record], class_names: Sequence[str]) -> np.ndarray:
    """`(records, classes)`: 1 where a record has a class."""
    places = {name: place for place, name in enumerate(class_names)}
    targets = np.zeros((len(records), len(places)), "float32")
    for row, record in zip(targets, records, strict=True):
        row[[places[label] for label in record.labels]] = 1
    return targets


@dataclass(frozen=True)
class Outcomes:
    """What a model answered for each image, kept small enough for any number of classes.

    Attributes:
        names: The classes. With a normal one, they include the anomaly class.
        normal: Its place.
        labels, predicted: The places of the true class, and of the most probable one.
        ranks: The true class's place among the probabilities, from 0.
        confidence: The highest probability.
        doubt: How much likelier than its label the model finds another answer, from -1 to 1.
        losses: The log loss.
        score, unfamiliar: As in `Prediction`.
        matrix, targets: For several labels, all probabilities and the truth.
    """

    records: Sequence[Record]
    names: Sequence[str]
    normal: int | None
    labels: np.ndarray
    predicted: np.ndarray
    ranks: np.ndarray
    confidence: np.ndarray
    doubt: np.ndarray
    losses: np.ndarray
    passes: np.ndarray
    score: np.ndarray
    unfamiliar: np.ndarray
    matrix: np.ndarray | None = None
    targets: np.ndarray | None = None

    @functools.cached_property
    def correct(self) -> np.ndarray:
        """Whether the answer, or the whole set of labels, is right."""
        if self.matrix is None:
            return self.ranks == 0
        return ((self.matrix >= 0.5) == self.targets).all(axis=1)

    @functools.cached_property
    def credited(self) -> np.ndarray:
        """`predicted`, but with any alarm that is right counted as the true class."""
        return np.where(self.correct, self.labels, self.predicted)

    @property
    def weights(self) -> np.ndarray:
        """Each image's share in a class-balanced mean."""
        return balancing_weights(self.labels)

    @functools.cached_property
    def scores(self) -> dict[str, Any]:
        return self.scores_of(np.arange(len(self.records)))

    def scores_of(self, some: np.ndarray) -> dict[str, Any]:
        """The summary of some images. A figure that they cannot give is left out.

        It has `loss`, `passes`, `images` and `unfamiliar`; then `top1`, `top5`, `balanced` and
        `recall` by class, or for several labels `map`, `exact` and `average_precision` by class.
        A normal class adds `false_alarms`, `caught`, `auc` and `ap`.
        """
        labels, correct = self.labels[some], self.correct[some]
        scores: dict[str, Any]
        if self.matrix is not None and self.targets is not None:
            matrix, targets = self.matrix[some], self.targets[some]
            by_class = {
                self.names[n]: float(average_precision_score(targets[:, n], matrix[:, n]))
                for n in np.flatnonzero(targets.any(axis=0)).tolist()
            }
            mean = float(np.mean(list(by_class.values()) or 0))
            scores = {"map": mean, "exact": float(correct.mean()), "average_precision": by_class}
        else:
            present = np.unique(labels)
            shares = recall_score(labels, self.credited[some], labels=present, average=None)
            recall = {self.names[n]: float(x) for n, x in zip(present, shares, strict=True)}
            scores = {"top1": float(correct.mean()), "top5": float((self.ranks[some] < 5).mean())}
            if len(recall) > 1:
                scores["balanced"] = float(np.mean(list(recall.values())))
            scores |= {"recall": recall} | self._alarms(some)
        return scores | {
            "loss": float(balancing_weights(labels) @ self.losses[some]),
            "passes": float(self.passes[some].mean()),
            "images": len(some),
            "unfamiliar": float(self.unfamiliar[some].mean()),
        }

    def _alarms(self, some: np.ndarray) -> dict[str, float]:
        if self.normal is None:
            return {}
        is_bad, is_alarm = self.labels[some] != self.normal, self.predicted[some] != self.normal
        kinds = {"false_alarms": is_alarm[~is_bad], "caught": is_alarm[is_bad]}
        scores = {key: float(alarms.mean()) for key, alarms in kinds.items() if len(alarms)}
        if len(scores) == 2:
            scores["auc"] = float(roc_auc_score(is_bad, self.score[some]))
            scores["ap"] = float(average_precision_score(is_bad, self.score[some]))
        return scores


def score(
    answers: Iterable[tuple],
    class_names: Sequence[str],
    multi_label: bool = False,
    normal: str | None = None,
) -> Outcomes:
    """Scores a stream of `Answer`s.

    With a normal class, an image of a class that the model lacks is an anomaly, like one that is
    labelled so, and any alarm is the right answer for it.
    """
    names = list(class_names)
    places = {name: place for place, name in enumerate(names)}
    blank, anomaly = None if normal is None else places[normal], place_of_anomaly(names)
    records, rows, kept = [], [], []
    for record, probabilities, passes, level, unfamiliar in (Answer(*each) for each in answers):
        is_anomaly = blank is not None and places.get(record.labels[0], anomaly) == anomaly
        targets = np.zeros(len(places))
        if is_anomaly:
            targets[np.arange(len(places)) != blank] = 1
        else:
            targets[[places[name] for name in record.labels]] = 1
        own = int((targets * (probabilities + 1)).argmax())
        # Ties rank as in `argmax`, so that equal outputs do not all count as hits.
        rank = (probabilities > probabilities[own]).sum()
        rank += (probabilities[:own] == probabilities[own]).sum()
        if multi_label:
            doubt = 2 * np.abs(probabilities - targets).max() - 1
        else:
            doubt = (probabilities * (1 - targets)).max() - probabilities[own]
        if level is None and blank is not None:
            level = np.log(
                (np.delete(probabilities, blank).sum() + TINY) / (probabilities[blank] + TINY)
            )
        label = 0 if multi_label else anomaly if is_anomaly else own
        answer = probabilities.argmax(), rank, probabilities.max(), doubt
        loss = surprise(probabilities, targets, multi_label)
        rows.append((label, *answer, loss, passes, level or 0.0, unfamiliar))
        records.append(record)
        kept += [probabilities] * multi_label
    names += [ANOMALY] * (blank is not None and anomaly == len(names))
    truth = (np.array(kept), encode(records, names)) if multi_label else ()
    return Outcomes(records, names, blank, *map(np.array, zip(*rows, strict=True)), *truth)
