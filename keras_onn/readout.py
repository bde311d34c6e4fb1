"""Linear heads solved in closed form from streamed batches, for both ONN and BRP."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

__all__ = ["Linear", "Moments", "fit_scale"]


class Linear(NamedTuple):
    """`features @ kernel + bias`, with the shapes of a `Dense` layer's weights."""

    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias

    def scaled(self, scale: float | np.ndarray, shift: float | np.ndarray = 0.0) -> "Linear":
        kernel, bias = self.kernel * scale, self.bias * scale + shift
        return Linear(kernel.astype("float32"), bias.astype("float32"))


class Moments:
    """The sums that a linear head needs. Memory is `width` squared, however many rows come.

    Args:
        width: Features in a row.
        outputs: Classes, or other targets, in a row.
    """

    def __init__(self, width: int, outputs: int) -> None:
        self.count = 0
        self._origin = np.zeros(width, "float32")
        self._sum = np.zeros(width)
        self._gram = np.zeros((width, width), "float32", order="F")  # upper triangle
        self._cross = np.zeros((width, outputs))
        self._target_sum = np.zeros(outputs)

    def add(self, features: np.ndarray, targets: np.ndarray) -> None:
        """Adds rows: `features` is `(n, width)` and `targets` is `(n, outputs)`, often one-hot."""
        if not len(features):
            return
        if not self.count:
            # Sums about a point near the mean lose far less to float32 rounding.
            self._origin = features.mean(axis=0, dtype="float32")
        rows = np.asarray(features, "float32") - self._origin
        targets = np.asarray(targets, "float32")
        self._gram = linalg.blas.ssyrk(1.0, rows.T, beta=1.0, c=self._gram, overwrite_c=True)
        self._cross += rows.T @ targets
        self._sum += rows.sum(axis=0)
        self._target_sum += targets.sum(axis=0)
        self.count += len(rows)

    def ridge(self, penalty: float) -> Linear:
        """Least squares with an intercept. `penalty` is relative to the mean feature variance."""
        mean, target_mean = self._sum / self.count, self._target_sum / self.count
        scatter = self._scatter(self._sum[:, None] / np.sqrt(self.count))
        kernel = _solve(scatter, penalty, self._cross - np.outer(self._sum, target_mean))
        return Linear(kernel, target_mean - (mean + self._origin) @ kernel).scaled(1.0)

    def lda(self, shrinkage: float) -> Linear:
        """Linear discriminant analysis of one-hot targets, with equal class priors.

        The within-class covariance moves by `shrinkage`, in (0, 1), towards a multiple of the
        identity. A class without rows sits at the overall mean.
        """
        counts = np.maximum(self._target_sum, 1e-12)
        mean = self._sum / self.count
        offsets = (self._cross - np.outer(mean, self._target_sum)) / np.maximum(counts, 1)
        within = self._scatter(self._cross / np.sqrt(counts))
        # With one row a class there is no spread within classes, only rounding error.
        floor = 1e-4 * float(np.trace(self._gram)) / len(within)
        kernel = _solve(within, shrinkage / (1 - shrinkage), offsets, floor)
        kernel *= self.count / (1 - shrinkage)
        bias = -0.5 * (offsets * kernel).sum(axis=0) - (mean + self._origin) @ kernel
        return Linear(kernel, bias).scaled(1.0)

    def _scatter(self, explained: np.ndarray) -> np.ndarray:
        """The Gram matrix less `explained @ explained.T`, as a new upper triangle."""
        return linalg.blas.ssyrk(-1.0, explained.astype("float32"), beta=1.0, c=self._gram)


def _solve(scatter: np.ndarray, penalty: float, right: np.ndarray, floor: float = 0) -> np.ndarray:
    variance = float(np.trace(scatter)) / len(scatter)
    scatter[np.diag_indices_from(scatter)] += max(penalty * variance, floor, 1e-10)
    factor = linalg.cho_factor(scatter, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, right.astype("float32"), check_finite=False)


def fit_scale(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The factor on `logits` that gives the lowest log loss: one over the temperature.

    Targets are softened as by Platt, so that a small, faultless sample does not ask for certainty.
    """
    logits = logits.astype("float64") - logits.mean(axis=1, keepdims=True)
    spread = float(logits.std()) or 1.0
    doubt = 1 / (len(labels) + 2)
    rivals = logits.copy()
    rivals[np.arange(len(labels)), labels] = -np.inf
    target = (1 - doubt) * logits[np.arange(len(labels)), labels] + doubt * rivals.max(axis=1)

    def loss(log_scale: float) -> float:
        scale = np.exp(log_scale) / spread
        losses = special.logsumexp(scale * logits, axis=1) - scale * target
        return float(np.average(losses, weights=weights))

    best = optimize.minimize_scalar(loss, bounds=(-5, 6), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x) / spread)
