"""The loop over looks. `Predictor` runs it, and both exports trace it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_onn.inference.backend import compiled, loop
from keras_onn.layers.gaze import NEVER
from keras_onn.layers.resampling import Tensor
from keras_onn.models import ONN

__all__ = ["Looking", "Progress"]

# `(wanted, notes)` to `(features, maps, notes)`. Features are `(photos, views, width)`, and zero
# where they were not wanted. Maps are those of each photo's first view. Notes are the reader's own.
Read = Callable[[Tensor, Any], tuple[Tensor, Tensor, Any]]


class Progress(NamedTuple):
    """Where a batch stands. No shape ever changes, as LiteRT's fast kernels require.

    Attributes:
        stage: How many stops have passed.
        wanted: `(photos, views)`: 1 for the views to read next.
        seen: `(photos, views)`: 1 for those that have been read.
        ranks: `(photos, views)`: each view's place in its photo's reading order.
        features: `(photos, views, width)`.
        probabilities: `(photos, classes)`, from the views so far.
    """

    stage: Tensor
    wanted: Tensor
    seen: Tensor
    ranks: Tensor
    features: Tensor
    probabilities: Tensor


class Looking:
    """Reads each photo's views in the model's order, until the model is sure of that photo.

    Args:
        model: The model.
        passes: A fixed number of views, in place of early exit.
    """

    def __init__(self, model: ONN, passes: int | None = None) -> None:
        self.model, self._may_stop = model, passes is None
        self._first = int(model.gaze.first())
        *earlier, last = model.stops(passes)
        may_end = ops.convert_to_numpy(model.gaze.thresholds).min(axis=1) < NEVER
        # Views between two stops go as one batch. The first view's map decides the order.
        stops = {last, *(n for n in earlier if may_end[n - 1]), *[1] * model.has_linear_head}
        self._stops = [*sorted(stops), 0]
        self._advance = compiled(self._step, model)

    def __call__(self, read: Read, photos: Any, notes: Any = ()) -> tuple[Progress, Any]:
        model = self.model
        shape = photos, model.passes
        ranks = ops.broadcast_to((np.arange(model.passes) != self._first).astype("int32"), shape)
        start = Progress(
            ops.convert_to_tensor(0),
            ops.cast(ranks < self._stops[0], "float32"),
            ops.zeros(shape, "float32"),
            ranks,
            ops.zeros((*shape, model.backbone.width), "float32"),
            ops.zeros((photos, model.unifier.num_classes), "float32"),
        )

        def look(progress: Progress, notes: Any) -> tuple[Progress, Any]:
            features, maps, notes = read(progress.wanted, notes)
            return self._advance(progress, features, maps), notes

        return loop(lambda progress, _: ops.any(progress.wanted), look, (start, notes))

    def _step(self, before: Progress, features: Tensor, maps: Tensor) -> Progress:
        features, seen = before.features + features, before.seen + before.wanted
        probabilities, is_sure = self.model.step(features, seen)
        goes_on = ops.any(before.wanted, axis=1) & ~(is_sure & self._may_stop)
        ranks = ops.cond(
            ops.equal(before.stage, 0),
            lambda: ops.cast(ops.argsort(self.model.gaze.order(maps), axis=1), "int32"),
            lambda: before.ranks,
        )
        is_due = ranks < ops.take(ops.convert_to_tensor(self._stops), before.stage + 1)
        wanted = ops.cast(is_due & goes_on[:, None], "float32") * (1 - seen)
        return Progress(before.stage + 1, wanted, seen, ranks, features, probabilities)
