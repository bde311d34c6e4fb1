"""Turning a closed-form head's scores into probabilities that mean what they say."""

import numpy as np
from scipy import optimize, special

from keras_onn.inference.metrics import balancing_weights
from keras_onn.readout import fit_scale

BLUR_COPIES = 9
BLUR_WIDTH = 2.1  # Twice Silverman's rule, which suits a density's bulk and not its tails.
MOST_ALARM_COST = 2  # Where most images show nothing, a false alarm counts up to this many misses.


def balanced_scale(logits: np.ndarray, targets: np.ndarray) -> float:
    """The best factor on `(images, classes)` or `(images, estimates, classes)` logits."""
    rows = logits.reshape(-1, logits.shape[-1])
    labels = targets.argmax(axis=1).repeat(len(rows) // len(targets))
    return fit_scale(rows, labels, balancing_weights(labels))


def label_scales(scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Platt scaling for each label, pulled towards a shared fit so that a rare label has one."""
    mean, spread = scores.mean(), scores.std() + 1e-6
    design = np.stack([(scores - mean) / spread, np.ones_like(scores)]).astype("float64")
    doubt = 1 / (len(scores) + 2)
    soft = np.where(targets, 1 - doubt, doubt)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        terms = flat.reshape(2, 1, -1)
        own = terms - terms.mean(axis=2, keepdims=True)
        logits = (terms * design).sum(axis=0)
        value = (np.logaddexp(0, logits) - soft * logits).sum() + 0.1 * np.square(own).sum()
        gradient = ((special.expit(logits) - soft) * design).sum(axis=1) + 0.2 * own[:, 0]
        return value, gradient.ravel()

    count = scores.shape[1]
    bounds = [(1e-3, None)] * count + [(None, None)] * count  # A negative slope would undo a max.
    start = np.repeat([1.0, 0.0], count)
    slope, shift = optimize.minimize(loss, start, jac=True, bounds=bounds).x.reshape(2, -1)
    return slope / spread, shift - slope * mean / spread


def blur(
    evidence: np.ndarray, targets: np.ndarray, is_present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Several copies of each image, with the evidence spread as in a kernel density estimate.

    A handful of flaws seldom includes a faint one. Their spread shows that faint ones will come.
    """
    labels, strongest = targets.argmax(axis=1), evidence[:, is_present].max(axis=1)
    widths = np.zeros(len(labels))
    for label in np.unique(labels):
        own = strongest[labels == label]
        widths[labels == label] = BLUR_WIDTH * own.std() * len(own) ** -0.2
    steps = special.ndtri((np.arange(BLUR_COPIES) + 0.5) / BLUR_COPIES)
    shifts = np.outer(widths, steps).reshape(-1, 1) * is_present
    return evidence.repeat(BLUR_COPIES, axis=0) + shifts, targets.repeat(BLUR_COPIES, axis=0)


def presence_scales(
    evidence: np.ndarray, targets: np.ndarray, is_present: np.ndarray
) -> tuple[float, np.ndarray]:
    """A factor on the evidence, and the logit of the classes that have none of their own."""
    labels = targets.argmax(axis=1)
    weights, spread = balancing_weights(labels), evidence[:, is_present].std() + 1e-9
    is_blank = ~is_present[labels]
    weights[is_blank] *= np.clip(is_blank.sum() / max((~is_blank).sum(), 1), 1, MOST_ALARM_COST)
    doubt = 1 / (len(labels) + 2)
    soft = targets * (1 - doubt) + (1 - targets) * doubt / (targets.shape[1] - 1)

    def loss(terms: np.ndarray) -> float:
        logits = np.exp(terms[0]) * np.where(is_present, evidence / spread, terms[1])
        return -(special.log_softmax(logits, axis=1) * soft).sum(axis=1) @ weights

    start = (0.0, np.average(evidence[:, is_present].max(axis=1), weights=weights) / spread)
    log_scale, level = optimize.minimize(loss, start, method="Nelder-Mead").x
    return np.exp(log_scale) / spread, np.where(is_present, 0, np.exp(log_scale) * level)
