"""Linear heads solved in closed form from streamed batches, for both ONN and BRP."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from keras_onn.estimators.calibration import calibrate

__all__ = ["Linear", "Moments", "fit_prototypes", "fit_ridge"]

Batches = Iterable[tuple[np.ndarray, np.ndarray]]


class Linear(NamedTuple):
    """`features @ kernel + bias`, with the shapes of a `Dense` layer's weights.

    Example:
        >>> Linear(np.eye(2), np.ones(2))(np.array([[1.0, 2.0]])).tolist()
        [[2.0, 3.0]]
    """

    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias

    def scaled(self, scale: float | np.ndarray, shift: float | np.ndarray = 0.0) -> "Linear":
        kernel, bias = self.kernel * scale, self.bias * scale + shift
        return Linear(kernel.astype("float32"), bias.astype("float32"))

    def then(self, kernel: np.ndarray) -> "Linear":
        """This, followed by a product with `kernel`, as one."""
        return Linear(self.kernel @ kernel, self.bias @ kernel).scaled(1.0)


class Moments:
    """The sums that a linear head needs. Memory is `width` squared, however many rows come.

    Args:
        width: Features in a row.
        outputs: Classes, or other targets, in a row.

    Example:
        >>> moments = Moments(width=1, outputs=2)
        >>> moments.add(np.array([[0.0], [1.0], [8.0], [9.0]]), np.eye(2)[[0, 0, 1, 1]])
        >>> moments.lda(shrinkage=0.1)(np.array([[2.0], [7.0]])).argmax(axis=1).tolist()
        [0, 1]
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
        return self._ridge(penalty)[0]

    def ridge_left_out(
        self, penalty: float, features: np.ndarray, targets: np.ndarray
    ) -> tuple[Linear, np.ndarray]:
        """`ridge`, and for some rows that were added, what a fit without that row would say."""
        head, factor = self._ridge(penalty)
        centred = (features - self._origin - self._sum / self.count).astype("float32")
        whitened = linalg.solve_triangular(factor, centred.T, trans="T", check_finite=False)
        leverage = 1 / self.count + np.square(whitened).sum(axis=0)
        residuals = (targets - head(features)) / np.maximum(1 - leverage, 1e-6)[:, None]
        return head, targets - residuals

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
        kernel = _solve(_factor(within, shrinkage / (1 - shrinkage), floor), offsets)
        kernel *= self.count / (1 - shrinkage)
        bias = -0.5 * (offsets * kernel).sum(axis=0) - (mean + self._origin) @ kernel
        return Linear(kernel, bias).scaled(1.0)

    def _ridge(self, penalty: float) -> tuple[Linear, np.ndarray]:
        mean, target_mean = self._sum / self.count, self._target_sum / self.count
        factor = _factor(self._scatter(self._sum[:, None] / np.sqrt(self.count)), penalty)
        kernel = _solve(factor, self._cross - np.outer(self._sum, target_mean))
        return Linear(kernel, target_mean - (mean + self._origin) @ kernel).scaled(1.0), factor

    def mean_and_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        upper = np.triu(self._scatter(self._sum[:, None] / np.sqrt(self.count))) / self.count
        return self._sum / self.count + self._origin, (upper + np.triu(upper, 1).T).astype(float)

    def _scatter(self, explained: np.ndarray) -> np.ndarray:
        """The Gram matrix less `explained @ explained.T`, as a new upper triangle."""
        return linalg.blas.ssyrk(-1.0, explained.astype("float32"), beta=1.0, c=self._gram)


def _factor(scatter: np.ndarray, penalty: float, floor: float = 0) -> np.ndarray:
    """The upper Cholesky factor of the penalised `scatter`, in its place."""
    variance = float(np.trace(scatter)) / len(scatter)
    scatter[np.diag_indices_from(scatter)] += max(penalty * variance, floor, 1e-10)
    return linalg.cho_factor(scatter, overwrite_a=True, check_finite=False)[0]


def _solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    return linalg.cho_solve((factor, False), right.astype("float32"), check_finite=False)


def fit_ridge(batches: Batches, classes: int, penalty: float) -> Linear:
    """Logits by ridge regression, from one pass over `(features, class indices)` batches.

    `penalty` is in units of the mean feature variance, so it weighs less as rows are added. The
    temperature comes from exact leave-one-out predictions: no row is withheld from the fit.

    Example:
        >>> batch = np.array([[0.0], [1.0], [8.0], [9.0]]), np.array([0, 0, 1, 1])
        >>> fit_ridge([batch], classes=2, penalty=0.1)(np.array([[2.0]])).argmax().item()
        0
    """
    if not penalty > 0:
        raise ValueError(f"`penalty` must be positive. Received: penalty={penalty!r}")
    one_hot, sample, moments = np.eye(classes, dtype="float32"), _Sample(), None
    for features, labels in batches:
        moments = moments or Moments(features.shape[1], classes)
        moments.add(features, one_hot[labels])
        sample.add(features, labels)
    if moments is None or not moments.count:
        raise ValueError(_NO_ROWS)
    features, labels = sample.arrays()
    head, left_out = moments.ridge_left_out(penalty / moments.count, features, one_hot[labels])
    return _calibrated(head, left_out, labels)


def fit_prototypes(batches: Batches, classes: int) -> Linear:
    """Logits of the nearest class mean, from one pass over `(features, class indices)` batches.

    Nothing is solved, and memory is linear in the width. A class without rows sits at the origin.

    Example:
        >>> batch = np.array([[0.0], [1.0], [8.0], [9.0]]), np.array([0, 0, 1, 1])
        >>> fit_prototypes([batch], classes=2)(np.array([[5.0]])).argmax().item()
        1
    """
    sums, counts, sample = np.zeros((1, classes)), np.zeros(classes), _Sample()
    for features, labels in batches:
        sums = sums + features.T @ np.eye(classes, dtype="float32")[labels]
        counts += np.bincount(labels, minlength=classes)
        sample.add(features, labels)
    if not counts.any():
        raise ValueError(_NO_ROWS)
    means = sums / np.maximum(counts, 1)
    head = Linear(means, -0.5 * np.square(means).sum(axis=0))
    features, labels = sample.arrays()
    distances = np.square(features).sum(axis=1, keepdims=True) - 2 * head(features)
    # Without a row, the mean of its class of n lies n / (n - 1) times as far from it.
    distances[np.arange(len(labels)), labels] *= (counts / np.maximum(counts - 1, 1))[labels] ** 2
    return _calibrated(head, -0.5 * distances, labels)


def _calibrated(head: Linear, left_out: np.ndarray, labels: np.ndarray) -> Linear:
    targets, weights = np.eye(left_out.shape[1])[labels], np.full(len(labels), 1 / len(labels))
    return head.scaled(*calibrate(left_out, targets, weights=weights))


_NO_ROWS = "`batches` must hold at least one example. Received: none"


class _Sample:
    """A uniform sample of a stream's rows, which may well come sorted by class."""

    SIZE = 2000

    def __init__(self) -> None:
        self._rows: dict[int, tuple[np.ndarray, int]] = {}
        self._seen = 0
        self._rng = np.random.default_rng(0)

    def add(self, features: np.ndarray, labels: np.ndarray) -> None:
        for row, label in zip(features, labels, strict=True):
            slot = self._seen if self._seen < self.SIZE else self._rng.integers(self._seen + 1)
            if slot < self.SIZE:
                self._rows[int(slot)] = row.copy(), label
            self._seen += 1

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        features, labels = zip(*self._rows.values(), strict=True)
        return np.stack(features), np.array(labels)
