from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.layers.fitted import fitted_weight
from keras_onn.layers.linear_unifier import normalize
from keras_onn.layers.resampling import Tensor

NEVER = 2.0  # A threshold that no lead reaches.


@keras.saving.register_keras_serializable(package="keras_onn")
class Gaze(keras.layers.Layer):
    """Which view to read next, how sure the answer is so far, and when to stop.

    Calling it turns merged logits into calibrated probabilities. Its weights are fitted by
    `train`, not by gradients; as initialised, views are read in order and to the end.

    Attributes:
        prior: `(views,)`. Views are read from the highest to the lowest.
        saliency: `(channels,)`. Scores the first view's feature map under each other view, and
            adds to that view's prior. Only a model that starts with the whole image sets it.
        scales: `(views,)`. The factor on the logits after 1, 2, ... passes.
        thresholds: `(views, classes)`. The `leads` at which a class ends the search.

    Args:
        boxes: Where each view lies in the image.
        map_shape: `(height, width, channels)` of the backbone's feature map.
        multi_label: Whether to use sigmoids, in place of a softmax.
    """

    def __init__(
        self,
        boxes: Sequence[Sequence[float]],
        map_shape: Sequence[int],
        multi_label: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.boxes = tuple(tuple(box) for box in boxes)
        self.map_shape = tuple(map_shape)
        self.multi_label = multi_label

    def build(self, logits_shape: tuple) -> None:
        self.prior = fitted_weight(self, "prior", 0, len(self.boxes))
        self.saliency = fitted_weight(self, "saliency", 0, self.map_shape[2])
        self.scales = fitted_weight(self, "scales", 1, len(self.boxes))
        self.thresholds = fitted_weight(self, "thresholds", NEVER, len(self.boxes), logits_shape[1])

    def call(self, logits: Tensor, passes: Tensor = None) -> Tensor:
        scale = self.scales[-1] if passes is None else ops.take(self.scales, passes - 1)[:, None]
        return (ops.sigmoid if self.multi_label else ops.softmax)(logits * scale)

    def is_sure(self, probabilities: Tensor, passes: Tensor) -> Tensor:
        thresholds = ops.take(self.thresholds, passes - 1, axis=0)
        return ops.any(leads(probabilities) >= thresholds, axis=1)

    def first(self) -> Tensor:
        """The view with which every image starts."""
        prior = ops.convert_to_tensor(self.prior)
        return ops.cast(ops.top_k(prior, 1)[1][0], "int32")  # LiteRT lacks `ops.argmax`.

    def order(self, maps: Tensor) -> Tensor:
        """Each image's views in reading order, given the feature maps of its first view."""
        scores = ops.matmul(self.cells(maps), self.saliency[:, None])[..., 0]
        priority = self.prior + ops.matmul(scores, self.coverage().T)
        is_first = ops.one_hot(self.first(), len(self.boxes))
        return ops.cast(ops.top_k(priority + 1e9 * is_first, len(self.boxes))[1], "int32")

    def cells(self, maps: Tensor) -> Tensor:
        height, width, channels = self.map_shape
        return normalize(ops.reshape(ops.cast(maps, "float32"), (-1, height * width, channels)))

    def coverage(self) -> np.ndarray:
        """`(views, cells)`: the share of each view that each cell of the whole image takes."""
        left, top, right, bottom = np.array(self.boxes).T[..., None]

        def shares(start: np.ndarray, stop: np.ndarray, cells: int) -> np.ndarray:
            return np.diff(np.clip(np.linspace(0, 1, cells + 1), start, stop)) / (stop - start)

        rows = shares(top, bottom, self.map_shape[0])[:, :, None]
        columns = shares(left, right, self.map_shape[1])[:, None, :]
        return (rows * columns).reshape(len(self.boxes), -1).astype("float32")

    def compute_output_shape(self, logits_shape: tuple) -> tuple:
        return logits_shape

    def get_config(self) -> dict[str, Any]:
        names = ("boxes", "map_shape", "multi_label")
        return super().get_config() | {name: getattr(self, name) for name in names}


def leads(probabilities: Tensor) -> Tensor:
    """Each probability over the sum of the best two.

    Further views change an answer when a rival is close, not when the rest is spread thinly.
    """
    best, _ = ops.top_k(probabilities, min(2, probabilities.shape[-1]))
    return probabilities / ops.sum(best, axis=-1, keepdims=True)
