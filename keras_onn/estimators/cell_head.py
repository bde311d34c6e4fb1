"""Multiple-instance learning: a linear head on cells, from labels on whole photos.

A photo is a bag of whitened cells, and its logit for a class is the mean of that class's `TOP`
strongest. The loss has many local optima, so the start matters most. It is the multiple-instance
matched filter of Zare, Jiao and Glenn (2018), begun at each photo's rarest cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_onn.estimators.linear import Linear
from keras_onn.estimators.losses import activate, photo_weights

__all__ = ["TOP", "CellProblem", "top_mean"]

TOP = 4
START_ROUNDS, START_LENGTH = 3, 0.3
ROUNDS, STEPS = 10, 10
RATE, BIAS_RATE, DECAY = 0.8, 0.2, 0.2
CONTENDERS, MOST_POOLED = 4, 8  # For a photo: the classes pooled in a round, and the vectors kept.
MOST_FLOATS = 4_000_000  # Of the bags, in float32 at a time.


def top_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the `TOP` highest along the last axis."""
    return np.partition(scores, -TOP, axis=-1)[..., -TOP:].mean(axis=-1)


@dataclass(frozen=True)
class CellProblem:
    """Labelled bags of cells.

    Attributes:
        bags: `(photos, cells, width)`, rarest cell first, in any float type. At least `2 * TOP`.
        targets: `(photos, classes)`, multi-hot.
        normal: The class that means "nothing found". Its logit is 0.
        multi_label: Whether each class has a sigmoid of its own.

    Example:

    >>> rng = np.random.default_rng(0)
    >>> bags, labels = rng.normal(size=(60, 50, 8)), np.arange(60) % 2
    >>> bags[labels == 1, :4, 0] += 5
    >>> problem = CellProblem(bags, np.eye(2)[labels], normal=0)
    >>> head = problem.fit(np.arange(40))
    >>> problem.logits(head, np.arange(40, 44)).argmax(axis=1).tolist()
    [0, 1, 0, 1]
    """

    bags: np.ndarray
    targets: np.ndarray
    normal: int | None = None
    multi_label: bool = False

    def logits(self, head: Linear, photos: np.ndarray) -> np.ndarray:
        parts = [top_mean(_scores(cells, head.kernel)) for _, cells in self._parts(photos)]
        return np.concatenate(parts, axis=1).T + head.bias

    def fit(self, photos: np.ndarray) -> Linear:
        """The head for the cells of `photos`."""
        found = np.arange(self.targets.shape[1]) != self.normal
        typical, contrast, scatter = self._witnesses(photos, found)
        precision = None if scatter is None else np.linalg.inv(scatter)

        def precondition(gradient: np.ndarray) -> np.ndarray:
            return gradient if precision is None else precision @ gradient

        gap = ((typical - contrast) * found[:, None]).T
        kernel = precondition(gap)
        kernel *= START_LENGTH / (np.sqrt((kernel * gap).sum(axis=0)[found]).mean() + 1e-12)
        bias = np.zeros(len(found), "float32")
        kernel_steps, bias_steps = _Adam(RATE / np.sqrt(found.sum())), _Adam(BIAS_RATE)
        targets = self.targets[photos].astype("float32")
        weights = photo_weights(targets, self.multi_label).astype("float32")[:, None] * found
        pooled = np.zeros((0, len(photos), len(kernel)), "float32")
        # Cutting planes: a round pools the strongest cells, and its steps see only such means.
        for turn in range(ROUNDS):
            fresh = self._pool(photos, Linear(kernel, bias), found)
            pooled = np.concatenate([fresh, pooled[: max(MOST_POOLED - len(fresh), 0)]])
            rows = pooled.reshape(-1, len(kernel))
            if turn == 0:  # Halfway between a class's witnesses and the strongest cells elsewhere.
                others = ((pooled @ kernel).max(axis=0) * (1 - targets)).sum(axis=0)
                others /= np.maximum((1 - targets).sum(axis=0), 1)
                bias -= ((typical * kernel.T).sum(axis=1) + others) / 2
            for _ in range(STEPS):
                scores = (rows @ kernel).reshape(len(pooled), *targets.shape)
                best = scores.max(axis=0)
                errors = (activate(best + bias, self.multi_label) - targets) * weights
                is_best = scores == best
                shares = is_best * (errors / is_best.sum(axis=0, dtype="float32"))
                gradient = rows.T @ shares.reshape(len(rows), -1)
                gradient += DECAY * (kernel if scatter is None else scatter @ kernel)
                kernel -= kernel_steps(gradient, precondition(gradient))
                bias -= bias_steps(*[errors.sum(axis=0, keepdims=True)] * 2)[0]
        return Linear(kernel, bias).scaled(found)

    def _witnesses(
        self, photos: np.ndarray, found: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Finds the cells that show each photo's labels.

        Returns:
            For each class the mean of those witnesses, and of other photos' rarest cells. Last, the
            witnesses' covariance within classes, once they outnumber their dimensions.
        """
        targets = self.targets[photos].astype("float32")
        rarest = self.bags[photos, : 2 * TOP].astype("float32").mean(axis=1)
        contrast = (1 - targets).T @ rarest / np.maximum((1 - targets).sum(axis=0), 1)[:, None]
        owners, labels = (targets * found).nonzero()
        members = np.eye(len(found), dtype="float32")[labels]
        counts, witnesses = members.sum(axis=0)[:, None], rarest[owners]
        for _ in range(START_ROUNDS):
            # A photo's own witness is left out: in many dimensions, any cell is most like itself.
            filters = (members.T @ witnesses - (counts - 1) * contrast)[labels] - witnesses
            for part, cells in self._parts(photos[owners]):
                scores = (cells @ filters[part, :, None])[..., 0]
                best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP, None]
                witnesses[part] = np.take_along_axis(cells, best, axis=1).mean(axis=1)
        typical = members.T @ witnesses / np.maximum(counts, 1)
        count, width = witnesses.shape
        if count <= width:
            return typical, contrast, None
        spread = witnesses - typical[labels]
        scatter, shrinkage = spread.T @ spread, max((width / count) ** 2, 0.1)
        scatter *= (1 - shrinkage) * width / (np.trace(scatter) + 1e-12)
        return typical, contrast, scatter + shrinkage * np.eye(width, dtype="float32")

    def _pool(self, photos: np.ndarray, head: Linear, found: np.ndarray) -> np.ndarray:
        """`(classes, photos, width)`: the mean strongest cell of a photo's own and best classes."""
        count = min(int(self.targets.sum(axis=1).max()) + CONTENDERS - 1, found.sum())
        pooled = np.empty((count, len(photos), len(head.kernel)), "float32")
        for part, cells in self._parts(photos):
            scores, each = _scores(cells, head.kernel[:, found]), np.arange(len(cells))
            ranks = top_mean(scores) + head.bias[found, None]
            ranks[self.targets[photos[part]][:, found].T > 0] = np.inf
            contenders = scores[np.argsort(-ranks, axis=0)[:count], each]
            best = np.argpartition(contenders, -TOP)[..., -TOP:]
            pooled[:, part] = cells[each[:, None], best].mean(axis=2)
        return pooled

    def _parts(self, photos: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        size = max(MOST_FLOATS // self.bags[0].size, 1)
        for start in range(0, len(photos), size):
            part = slice(start, start + size)
            yield part, self.bags[photos[part]].astype("float32", copy=False)


def _scores(cells: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """`(classes, photos, cells)`."""
    return (kernel.T @ cells.reshape(-1, len(kernel)).T).reshape(-1, *cells.shape[:2])


class _Adam:
    """Adam with one scale for each column, which keeps a step's direction, and a falling rate."""

    def __init__(self, rate: float) -> None:
        self.rate, self.steps = rate, 0
        self.mean = self.square = np.float32(0)

    def __call__(self, gradient: np.ndarray, direction: np.ndarray) -> np.ndarray:
        rate = self.rate * (1 - self.steps / (ROUNDS * STEPS))
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * direction
        self.square = 0.99 * self.square + 0.01 * (gradient * direction).sum(axis=0)
        length = np.sqrt(np.abs(self.square) / (1 - 0.99**self.steps)) + 1e-8
        return rate * self.mean / (1 - 0.9**self.steps) / length
