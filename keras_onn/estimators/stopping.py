"""In which order to read views, and the one rule for when to stop."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_onn.estimators.calibration import calibrate
from keras_onn.estimators.losses import balancing_weights

__all__ = ["Stopping", "are_rare", "fit_stopping", "order_views"]

GREEDY_VIEWS = 12  # Past these, held-out photos are too few to tell the views apart.
MARGINS = np.geomspace(0.5, 1000, 160)
# Early answers may differ from the full one this often: a share of its error rate, within limits.
ERROR_SHARE, LEAST_BOUND, MOST_BOUND = 0.25, 0.005, 0.03
RARE = 0.25  # A class is rare below this share of the other classes' mean size.


def order_views(distance: Callable[[list[int]], float], views: int, first: list[int]) -> list[int]:
    """After `first`, each next view is the one that most lowers `distance` to the full answer.

    On few photos, that is a far steadier guide than the labels are.
    """
    order, rest = list(first), [view for view in range(views) if view not in first]
    while rest and len(order) < GREEDY_VIEWS:
        order.append(min(rest, key=lambda view: distance([*order, view])))
        rest.remove(order[-1])
    return order + rest


def are_rare(class_sizes: np.ndarray) -> np.ndarray:
    return class_sizes * (len(class_sizes) - 1) < RARE * (class_sizes.sum() - class_sizes)


class Stopping(NamedTuple):
    """When to stop.

    Attributes:
        leads: `(stops, classes)`: by how much a class's logit must lead the next, or infinity.
        ends: For each photo that it was fitted on, the stop at which that photo ends.
    """

    leads: np.ndarray
    ends: np.ndarray


def fit_stopping(
    logits: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray, may_stop: np.ndarray
) -> Stopping:
    """The lowest leads at which early answers seldom disagree with the full answer.

    Disagreement is class-balanced, and no photo of a rare class may lose a right answer. As in
    conformal risk control, one more photo is taken to disagree, so a small sample permits little.

    Args:
        logits: `(stops, photos, classes)`, calibrated and out of fold. The last are of all views.
        labels: Each photo's class.
        class_sizes: The training photos of each class.
        may_stop: For each class, whether it can be the answer before all views are read.
    """
    photos, weights = np.arange(len(labels)), balancing_weights(labels)
    answers = logits.argmax(axis=2)
    is_right = answers[-1] == labels
    bound = np.clip(ERROR_SHARE * (weights @ ~is_right), LEAST_BOUND, MOST_BOUND)
    is_rare = are_rare(class_sizes)
    if (is_rare & (np.bincount(labels, minlength=len(is_rare)) == 0)).any():
        may_stop = may_stop & is_rare  # Nothing shows that stopping for another would spare it.

    now, in_the_end = _lead(logits, answers), _lead(logits[-1:], answers)
    # How far the unread views move a close call. Every close call informs this, whereas only a
    # handful of photos change their answer.
    drift = (special.softmax(-now / 2, axis=1) * (now - in_the_end) ** 2).sum(axis=1)
    risks = np.zeros(now.shape)
    risks[:-1] = _overturned(now[:-1] / (drift[:-1, None] + 1e-6), (answers != answers[-1])[:-1])
    for margin in [*MARGINS, np.inf]:
        leads = np.where(may_stop, margin * (drift[:, None] + 1e-6), np.inf)
        is_sure = now >= np.take_along_axis(leads, answers, axis=1)
        is_sure[-1] = True
        ends = is_sure.argmax(axis=0)
        is_lost = is_right & (answers[ends, photos] != labels)
        if (
            weights @ (risks[ends, photos] + weights) <= bound
            and not is_lost[is_rare[labels]].any()
        ):
            break
    return Stopping(leads, ends)


def _overturned(leads: np.ndarray, differs: np.ndarray) -> np.ndarray:
    """The chance that the full answer differs, as a smooth function of the lead.

    Counted photo by photo, a single disagreement would change the passes by half.
    """
    scores = np.log1p(leads).reshape(-1, 1) * [0, -1]
    even = np.full(len(scores), 1 / len(scores))
    factor, shift = calibrate(scores, np.eye(2)[differs.ravel().astype(int)], weights=even)
    return special.softmax(scores * factor + shift, axis=1)[:, 1].reshape(leads.shape)


def _lead(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """How far the logit of each of `classes` lies above the best other one."""
    is_own = np.arange(logits.shape[2]) == classes[..., None]
    return (logits * is_own).sum(axis=2) - np.where(is_own, -np.inf, logits).max(axis=2)
