"""The one calibration: Platt scaling of out-of-fold scores, for any head."""

import numpy as np
from scipy import optimize, special

from keras_onn.estimators.losses import photo_weights

__all__ = ["calibrate"]

# The prior's deviation of the factor on standardised scores. It keeps the fit finite if they are
# faultless. Softened targets would too, but they let strong cases move the line.
PLAUSIBLE_SCALE = 5.0
SHARING = 0.2  # How firmly each of several labels is pulled towards the fit of all of them.


def calibrate(
    scores: np.ndarray,
    targets: np.ndarray,
    multi_label: bool = False,
    normal: int | None = None,
    may_shift: bool = True,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A factor and a shift for each class, so that `scores * factor + shift` are logits.

    With one label a photo, all classes share the factor, which is one over the temperature. A shift
    is fitted only for the line between two classes, or between `normal` and the others: with many
    classes and few photos of each, more would fit noise.

    Args:
        scores: `(photos, classes)`.
        targets: `(photos, classes)`, multi-hot.
        multi_label: Whether each class has a sigmoid of its own.
        normal: The class that means "nothing found". Its shift is 0.
        may_shift: If false, only a temperature is fitted.
        weights: Of the photos, summing to 1. By default they balance the classes.

    Example:
        >>> scores = np.tile([1.0, 0.0, -9.0], (1000, 1))
        >>> targets = np.eye(3)[np.repeat([0, 1], [750, 250])]  # odds of 3 to 1
        >>> factor, _ = calibrate(scores, targets, weights=np.full(1000, 0.001))
        >>> round(float(np.exp(factor[0])), 1)
        3.0
    """
    shares = photo_weights(targets, multi_label) if weights is None else weights
    counts = (shares / np.square(shares).sum())[:, None]  # They sum to the effective sample size.
    classes, scores = scores.shape[1], scores.astype("float64")
    # Centred and standardised, so that the priors mean the same for every head.
    if multi_label:
        shifted, centre = np.ones(classes), np.full(classes, scores.mean())
    else:
        has_line = (normal is not None or classes == 2) and 0 < shares @ targets[
            :, normal or 0
        ] < 0.999
        shifted = (np.arange(classes) != (normal or 0)) * float(may_shift and has_line)
        scores = scores - scores[:, [normal or 0]]
        centre = shifted * (shares @ scores @ shifted) / max(shifted.sum(), 1)
    centred = scores - centre
    centred -= centred.mean(axis=1, keepdims=True) * (not multi_label)
    spread = np.sqrt(shares @ np.square(centred).mean(axis=1)) or 1.0
    design = np.stack([centred / spread, np.broadcast_to(shifted, scores.shape)])
    width = classes if multi_label else 1

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        terms = flat.reshape(2, 1, width)
        logits = (terms * design).sum(axis=0)
        if multi_label:
            value, chances = np.logaddexp(0, logits) - targets * logits, special.expit(logits)
        else:
            logs = special.log_softmax(logits, axis=1)
            value, chances = -targets * logs, np.exp(logs)
        gradient = ((chances - targets) * counts * design).sum(axis=1).reshape(2, width, -1).sum(2)
        pull = terms / PLAUSIBLE_SCALE**2 / width + SHARING * (terms - terms.mean(2, keepdims=True))
        return (value * counts).sum() + (pull * terms).sum() / 2, (gradient + pull[:, 0]).ravel()

    bounds = [(1e-3, None)] * width + [(None, None)] * width  # A negative factor would undo a max.
    best = optimize.minimize(loss, np.repeat([1.0, 0.0], width), jac=True, bounds=bounds)
    slope, shift = best.x.reshape(2, width)
    if not multi_label:
        # By the rule of succession, a small sample cannot ask for certainty. The line stays put.
        def excess(share: float) -> float:
            chances = special.softmax(share * (slope * design[0] + shift * design[1]), axis=1)
            return shares @ (chances * targets).sum(axis=1) - 1 + 1 / (counts.sum() + 2)

        share = optimize.brentq(excess, 0, 1) if excess(0) < 0 < excess(1) else 1
        slope, shift = share * slope, share * shift
    factor = np.broadcast_to(slope / spread, classes)
    return factor, shift * shifted - factor * centre
