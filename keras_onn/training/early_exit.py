"""Learning, without the test split, in which order to read views and when to stop."""

import numpy as np
from scipy.special import expit, log_softmax, softmax

from keras_onn.inference.metrics import balancing_weights
from keras_onn.layers.gaze import NEVER, leads
from keras_onn.models import ONN
from keras_onn.training.calibration import balanced_scale
from keras_onn.training.candidates import Sample

GREEDY_VIEWS = 12  # Past these, a validation split is too small to tell the views apart.
# A lead's log odds must be this many times the drift. The first costs about 0.3 points.
MARGINS = np.geomspace(1.25, 1000, 80)
# Stopping may give up this much of the expected balanced accuracy, and add this share to the error.
MOST_REGRET, MOST_EXTRA_ERROR = 0.004, 0.1
# A small validation split cannot show a rare loss. With n images, a lead is at least 1 - n / this.
TRUSTED = 400
RARE = 0.25  # A class is rare below this share of the other classes' mean size.


def fit_early_exit(
    model: ONN, sample: Sample, class_sizes: np.ndarray, may_stop: bool = True
) -> list[dict[str, float]]:
    """Sets the weights of `model.gaze`, and returns what each count of passes buys.

    Without `may_stop`, only the order and the scales are fitted, which a fixed count still uses.
    """
    if not model.stops_early or model.passes == 1:
        return []
    maps = sample.maps.astype("float32")
    if not np.asarray(model.gaze.saliency).any():  # One order serves every image.
        model.gaze.prior.assign(-np.argsort(_greedy_order(model, sample)))
        maps = np.zeros((1, *model.backbone.map_shape), "float32")
    if model.multi_label:  # A label that has not shown yet may be in the next view.
        return []

    stops = np.array(model.stops())
    ranks = np.argsort(np.asarray(model.gaze.order(maps)), axis=1)
    ranks = np.broadcast_to(ranks, sample.features.shape[:2])
    logits = [
        np.asarray(model.logits(sample.features, (ranks < n).astype("float32"))) for n in stops
    ]
    scales = [balanced_scale(rows, sample.targets) for rows in logits]
    # With all views, the scale that the head was given stays.
    scales[-1] = float(model.gaze.scales[-1])
    model.gaze.scales.assign(np.interp(np.arange(model.passes) + 1, stops, scales))
    answers = np.stack(
        [model.gaze(rows, np.full(len(rows), n)) for rows, n in zip(logits, stops, strict=True)]
    )

    labels = sample.targets.argmax(axis=1)
    never = np.full((len(stops), model.num_classes), NEVER)
    thresholds = _thresholds(model, answers, labels, class_sizes) if may_stop else never
    model.gaze.thresholds.assign(thresholds[np.searchsorted(stops, np.arange(model.passes) + 1)])
    ended, weights = _ends(np.asarray(leads(answers)), thresholds), balancing_weights(labels)
    return [
        {
            "passes": int(stop),
            "balanced": float((answers[n].argmax(axis=1) == labels) @ weights),
            "stopped": float((ended <= n).mean()),
        }
        for n, stop in enumerate(stops)
    ]


def _greedy_order(model: ONN, sample: Sample) -> list[int]:
    """Each next view is the one that brings the answer closest to that from all views.

    On a small validation split, that is a far steadier guide than the labels are.
    """
    masks = np.eye(model.passes, dtype="float32")[:, None]
    alone = np.stack([model.logits(sample.features, mask) for mask in masks], axis=1)
    final = np.asarray(model.gaze(model.logits(sample.features)))

    def loss(views: list[int]) -> float:
        # Beside the whole image, the "context" head averages only the other views.
        logits = alone[:, views[model.unifier.pooling == "context" :]]
        averages = model.unifier.pooling != "per_view"
        merged = logits.mean(axis=1) if averages else np.asarray(model.merger(logits))
        if model.multi_label:
            return float(np.mean(np.logaddexp(0, merged) - final * merged))
        logs = log_softmax(merged * balanced_scale(merged, sample.targets), axis=1)
        return float(-(final * logs).sum(axis=1) @ balancing_weights(sample.targets.argmax(axis=1)))

    order = [0] if model.unifier.pooling == "context" else []
    rest = [view for view in range(model.passes) if view not in order]
    while rest and len(order) < GREEDY_VIEWS:
        order.append(min(rest, key=lambda view: loss([*order, view])))
        rest.remove(order[-1])
    return order + rest


def _thresholds(
    model: ONN, answers: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray
) -> np.ndarray:
    """`(stops, classes)`: the thresholds that save the most passes at next to no cost.

    An image stops once its lead is more than the unread views are likely to overturn. The cost is
    measured with the probabilities from all views, like the order.
    """
    images, final, weights = np.arange(len(labels)), answers[-1], balancing_weights(labels)
    allowed = min(MOST_REGRET, MOST_EXTRA_ERROR * (1 - final.max(axis=1)) @ weights)
    is_rare = class_sizes < RARE * (class_sizes.sum() - class_sizes) / (len(class_sizes) - 1)
    must_keep = is_rare[labels] & (final.argmax(axis=1) == labels)
    may_stop = model.has_evidence()  # Only all views can establish that there is none.
    if (is_rare & (np.bincount(labels, minlength=len(is_rare)) == 0)).any():
        may_stop &= is_rare  # Nothing shows that stopping for a common class would spare it.
    shares, drift = np.asarray(leads(answers)), _drift(answers)
    for margin in MARGINS:  # The cheapest first.
        enough = expit(margin * drift).clip(1 - len(labels) / TRUSTED)
        thresholds = np.where(may_stop, enough[:, None], NEVER)
        early = answers[_ends(shares, thresholds), images].argmax(axis=1)
        regret = (final.max(axis=1) - final[images, early]) @ weights
        if regret <= allowed and (early == labels)[must_keep].all():
            return thresholds
    return np.full_like(thresholds, NEVER)


def _drift(answers: np.ndarray) -> np.ndarray:
    """For each stop, how far the remaining views move a close call's log odds, as a mean square.

    Every close call informs this, whereas only a handful of validation images change their answer.
    """
    logs = np.log(answers.clip(1e-30))
    is_leader = np.arange(answers.shape[2]) == answers.argmax(axis=2, keepdims=True)
    now, in_the_end = (
        (each * is_leader).sum(axis=2) - np.where(is_leader, -np.inf, each).max(axis=2)
        for each in (logs, logs[-1])
    )
    return (softmax(-now / 2, axis=1) * (now - in_the_end) ** 2).sum(axis=1)


def _ends(shares: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each image, the first of the stops at which its lead suffices, or else the last."""
    sure = (shares >= thresholds[:, None]).max(axis=2)
    sure[-1] = True
    return sure.argmax(axis=0)
