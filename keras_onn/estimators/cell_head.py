"""Multiple-instance learning: a linear head on cells, from labels on whole photos.

A photo is a bag of whitened cells, and its logit for a class is the mean of that class's `TOP`
strongest. The loss has many local optima, so the start matters most. It is the multiple-instance
matched filter of Zare, Jiao and Glenn (2018), begun at each photo's rarest cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_onn.estimators.linear import Linear
from keras_onn.estimators.losses import activate, photo_weights

__all__ = ["TOP", "CellProblem", "Marks", "top_mean"]

TOP = 4
START_ROUNDS, START_LENGTH = 3, 0.3
ROUNDS, STEPS = 10, 10
RATE, BIAS_RATE, DECAY = 0.8, 0.2, 0.2
CONTENDERS, MOST_POOLED = 4, 8  # For a photo: the classes pooled in a round, and the vectors kept.
MOST_EMPHASIS = 10  # A boxed photo counts up to this often, until boxes hold half of their class.
MOST_FLOATS = 4_000_000  # Of the bags, in float32 at a time.


def top_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the `TOP` highest along the last axis. If there are fewer, the lowest repeats."""
    if (missing := TOP - scores.shape[-1]) > 0:
        scores = np.concatenate([scores, *[scores.min(axis=-1, keepdims=True)] * missing], axis=-1)
    return np.partition(scores, -TOP, axis=-1)[..., -TOP:].mean(axis=-1)


class Marks(NamedTuple):
    """Boxes: for pairs of a photo and one of its classes, the only cells that may show it."""

    photos: np.ndarray
    labels: np.ndarray
    cells: np.ndarray  # `(marks, cells, width)`, rarest first.

    def among(self, photos: np.ndarray) -> "Marks":
        """Those of `photos`, which rise, with each photo as a place in them."""
        is_in = np.isin(self.photos, photos)
        places = np.searchsorted(photos, self.photos[is_in])
        return Marks(places, self.labels[is_in], self.cells[is_in].astype("float32"))

    def pooled(self, filters: np.ndarray) -> np.ndarray:
        """The mean of each mark's strongest cells under its own filter."""
        best = np.argsort(-(self.cells @ filters[..., None]), axis=1, kind="stable")[:, :TOP]
        return np.take_along_axis(self.cells, best, axis=1).mean(axis=1)


@dataclass(frozen=True)
class CellProblem:
    """Labelled bags of cells.

    Attributes:
        bags: `(photos, cells, width)`, rarest cell first, in any float type. At least `2 * TOP`.
        targets: `(photos, classes)`, multi-hot.
        normal: The class that means "nothing found". Its logit is 0.
        multi_label: Whether each class has a sigmoid of its own.
        marks: Any boxes. They give the start, and keep their photos' evidence inside them.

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
    marks: Marks | None = None

    def logits(self, head: Linear, photos: np.ndarray) -> np.ndarray:
        parts = [top_mean(_scores(cells, head.kernel)) for _, cells in self._parts(photos)]
        return np.concatenate(parts, axis=1).T + head.bias

    def fit(self, photos: np.ndarray) -> Linear:
        """The head for the cells of `photos`."""
        found = np.arange(self.targets.shape[1]) != self.normal
        none = Marks(np.zeros(0, int), np.zeros(0, int), self.bags[:0])
        marks = (self.marks or none).among(photos)
        typical, contrast, scatter = self._witnesses(photos, found, marks)
        precision = None if scatter is None else np.linalg.inv(scatter)

        def precondition(gradient: np.ndarray) -> np.ndarray:
            return gradient if precision is None else precision @ gradient

        gap = ((typical - contrast) * found[:, None]).T
        kernel = precondition(gap)
        kernel *= START_LENGTH / (np.sqrt((kernel * gap).sum(axis=0)[found]).mean() + 1e-12)
        bias = np.zeros(len(found), "float32")
        kernel_steps, bias_steps = _Adam(RATE / np.sqrt(found.sum())), _Adam(BIAS_RATE)
        targets = self.targets[photos].astype("float32")
        weights = _weights(targets, self.multi_label, marks)[:, None] * found
        boxed, members = (marks.photos, marks.labels), np.eye(len(found), dtype="f4")[marks.labels]
        pooled = np.zeros((0, len(photos), len(kernel)), "float32")
        # Cutting planes: a round pools the strongest cells, and its steps see only such means.
        for turn in range(ROUNDS):
            fresh = self._pool(photos, Linear(kernel, bias), found)
            pooled = np.concatenate([fresh, pooled[: max(MOST_POOLED - len(fresh), 0)]])
            rows = pooled.reshape(-1, len(kernel))
            inside = marks.pooled(kernel.T[marks.labels])
            if turn == 0:  # Halfway between a class's witnesses and the strongest cells elsewhere.
                others = ((pooled @ kernel).max(axis=0) * (1 - targets)).sum(axis=0)
                others /= np.maximum((1 - targets).sum(axis=0), 1)
                bias -= ((typical * kernel.T).sum(axis=1) + others) / 2
            for _ in range(STEPS):
                scores = (rows @ kernel).reshape(len(pooled), *targets.shape)
                best = scores.max(axis=0)
                is_best = scores == best
                best[boxed] = (inside * kernel.T[marks.labels]).sum(axis=1)
                errors = (activate(best + bias, self.multi_label) - targets) * weights
                shares = is_best * (errors / is_best.sum(axis=0, dtype="float32"))
                shares[:, *boxed] = 0
                gradient = rows.T @ shares.reshape(len(rows), -1)
                gradient += inside.T @ (errors[boxed][:, None] * members)
                gradient += DECAY * (kernel if scatter is None else scatter @ kernel)
                kernel -= kernel_steps(gradient, precondition(gradient))
                bias -= bias_steps(*[errors.sum(axis=0, keepdims=True)] * 2)[0]
        return Linear(kernel, bias).scaled(found)

    def _witnesses(
        self, photos: np.ndarray, found: np.ndarray, marks: Marks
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
        drawn = np.eye(len(found), dtype="float32")[marks.labels]
        is_boxed = drawn.any(axis=0)
        shown = drawn.T @ marks.cells[:, :TOP].mean(axis=1) / np.maximum(drawn.sum(0), 1)[:, None]
        for _ in range(START_ROUNDS):
            # A photo's own witness is left out: in many dimensions, any cell is most like itself.
            filters = (members.T @ witnesses - (counts - 1) * contrast)[labels] - witnesses
            filters = np.where(is_boxed[labels, None], (shown - contrast)[labels], filters)
            for part, cells in self._parts(photos[owners]):
                scores = (cells @ filters[part, :, None])[..., 0]
                best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP, None]
                witnesses[part] = np.take_along_axis(cells, best, axis=1).mean(axis=1)
        typical = members.T @ witnesses / np.maximum(counts, 1)
        spread, typical = witnesses - typical[labels], np.where(is_boxed[:, None], shown, typical)
        count, width = witnesses.shape
        if count <= width:
            return typical, contrast, None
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


def _weights(targets: np.ndarray, multi_label: bool, marks: Marks) -> np.ndarray:
    """The photos' weights. Those with boxes gain, at the cost of the others of their class."""
    weights, emphasis = photo_weights(targets, multi_label), np.ones(len(targets))
    boxed = np.bincount(marks.labels, minlength=targets.shape[1])[marks.labels]
    ratios = (targets.sum(axis=0)[marks.labels] - boxed) / boxed
    emphasis[marks.photos] = ratios.clip(1, MOST_EMPHASIS)
    strata = targets.argmax(axis=1) * (not multi_label)
    totals = np.bincount(strata, weights)[strata] / np.bincount(strata, emphasis)[strata]
    return (emphasis * totals).astype("float32")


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
