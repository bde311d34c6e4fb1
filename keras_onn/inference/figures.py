"""Figures to publish, as plain data: intervals, confusions, curves, doubtful labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_curve

from keras_onn.data.records import Record
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.intervals import jackknife_errors, share_interval
from keras_onn.inference.metrics import Outcomes

__all__ = ["answer_rows", "contradictions", "doubtful", "figures"]

SHARES = ("top1", "top5", "balanced", "map", "exact", "false_alarms", "caught", "auc", "ap")
RATES = (0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5)
CURVE = {rate: f"caught at {rate}" for rate in RATES}
BINS = 10


def figures(outcomes: Outcomes) -> dict[str, Any]:
    """`outcomes.scores`, with `intervals`, `classes`, `calibration`, `confusion` and `curve`."""
    intervals, curve = _intervals(outcomes)
    result = outcomes.scores | {"intervals": intervals, "classes": _classes(outcomes)}
    result["calibration"] = _calibration(outcomes)
    if outcomes.matrix is None:
        result["confusion"] = _confusion(outcomes)
    return result | ({"curve": curve} if curve else {})


def _confusion(outcomes: Outcomes) -> dict[str, dict[str, int]]:
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    for record, place in zip(outcomes.records, outcomes.predicted, strict=True):
        rows[record.labels[0]][outcomes.names[place]] += 1
    return {label: dict(rows[label]) for label in sorted(rows)}


def _intervals(outcomes: Outcomes) -> tuple[dict[str, list[float]], list[dict[str, float]]]:
    """The headline figures' intervals, and what is caught at each rate of false alarms."""
    groups, is_good = bundle_numbers(outcomes.records), outcomes.labels == outcomes.normal

    def numbers(some: np.ndarray) -> dict[str, float]:
        scores = outcomes.scores_of(some)
        found = {key: scores[key] for key in (*SHARES, "loss") if key in scores}
        if "auc" in scores:
            rates, caught, _ = roc_curve(
                ~is_good[some], outcomes.score[some], drop_intermediate=False
            )
            found |= {key: caught[rates <= rate + 1e-9].max() for rate, key in CURVE.items()}
        return found

    def interval(key: str) -> list[float]:
        value, error = float(whole[key]), errors.get(key, 0.0)
        if key == "loss":
            return [max(value - 1.96 * error, 0), value + 1.96 * error]
        # Each photo's part in the figure.
        weights = np.ones(len(groups)) if key in ("top1", "top5", "exact") else outcomes.weights
        if key == "false_alarms" or key == "caught" or key not in SHARES:
            weights = (is_good == (key == "false_alarms")).astype(float)
        sizes = [x.sum() ** 2 / np.square(x).sum() for x in (weights, np.bincount(groups, weights))]
        # Unlike a share of photos, a share of pairs can be surer than one of as many photos.
        return share_interval(value, error, np.inf if key == "auc" else sizes[0], sizes[1])

    whole = numbers(np.arange(len(groups)))
    blocks = 50 if outcomes.matrix is None else int(np.clip(1000 // len(outcomes.names), 5, 50))
    errors = jackknife_errors(numbers, groups, blocks)
    curve = [
        {
            "false_alarms": rate,
            "caught": float(whole[key]),
            "low": interval(key)[0],
            "high": interval(key)[1],
        }
        for rate, key in CURVE.items()
        if key in whole
    ]
    headline = [key for key in whole if key in SHARES or (key == "loss" and key in errors)]
    return {key: interval(key) for key in headline}, curve


def _classes(outcomes: Outcomes) -> dict[str, dict[str, float]]:
    if outcomes.matrix is not None and outcomes.targets is not None:
        truth, answers = outcomes.targets, outcomes.matrix >= 0.5
        places = np.arange(len(outcomes.names))
    else:
        truth, answers = outcomes.labels, outcomes.credited
        places = np.union1d(truth, answers)
    labels = [1] if truth.shape[1:] == (1,) else places  # It takes one column for two classes.
    table = precision_recall_fscore_support(truth, answers, labels=labels, zero_division=0)
    return {
        outcomes.names[place]: {"precision": p, "recall": r, "f1": f, "support": int(size)}
        for place, (p, r, f, size) in zip(
            places.tolist(), np.transpose(table).tolist(), strict=True
        )
    }


def _calibration(outcomes: Outcomes) -> dict[str, Any]:
    """How often an answer is right at each confidence, with all classes counting alike."""
    stated, right, weights = outcomes.confidence, outcomes.correct, outcomes.weights
    if outcomes.matrix is not None and outcomes.targets is not None:
        stated, right = outcomes.matrix.ravel(), outcomes.targets.ravel()
        weights = np.full(len(stated), 1 / len(stated))
    places = np.minimum((stated * BINS).astype(int), BINS - 1)
    shares, said, met = (np.bincount(places, weights * x) for x in (1, stated, right))
    bins = [
        {"confidence": said[n] / shares[n], "accuracy": met[n] / shares[n], "share": shares[n]}
        for n in np.flatnonzero(shares)
    ]
    return {"error": float(np.abs(said - met).sum()), "bins": bins}


def answer_rows(outcomes: Outcomes) -> list[dict[str, Any]]:
    """A row for each image: its label and the model's answer."""
    rows = []
    for n, record in enumerate(outcomes.records):
        chosen = [outcomes.predicted[n]]
        if outcomes.matrix is not None:
            chosen = np.flatnonzero(outcomes.matrix[n] >= 0.5).tolist()
        row = {
            "path": record.path,
            "split": record.split,
            "label": ";".join(record.labels),
            "answer": ";".join(outcomes.names[place] for place in chosen),
            "probability": round(float(outcomes.confidence[n]), 5),
            "doubt": round(float(outcomes.doubt[n]), 5),
        }
        if outcomes.normal is not None:
            row["score"] = round(float(outcomes.score[n]), 4)
        rows.append(row | {"unfamiliar": bool(outcomes.unfamiliar[n])})
    return rows


def doubtful(outcomes: Outcomes) -> list[dict[str, Any]]:
    """The rows of the images whose label a head that had not seen them rejects, surest first."""
    rows = answer_rows(outcomes)
    return [rows[n] for n in np.argsort(-outcomes.doubt, kind="stable") if not outcomes.correct[n]]


def contradictions(records: Sequence[Record]) -> list[list[dict[str, str]]]:
    """Each set of identical files that are not all labelled alike."""
    copies = defaultdict(list)
    for record in records:
        copies[record.digest].append({"path": record.path, "label": ";".join(record.labels)})
    return [each for each in copies.values() if len({copy["label"] for copy in each}) > 1]
