from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.estimators.whitening import damped
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class EvidenceMap(keras.layers.Layer):
    """Turns each cell's linear scores into its logits: the scan's evidence.

    Input shape: `(batch, rows, columns, classes + sketch)`: the scores, and then a random sketch of
    the whitened cell, whose length says how unusual it is; see `estimators.whitening`.

    Output shape: `(batch, rows, columns, classes)`, always float32.

    Attributes:
        bias: `(classes,)`.
        growth: What the strongest cells of a photo that shows nothing gain when it has e times as
            many cells. It is taken off again, from `usual_cells` upwards.

    Args:
        num_classes: The number of classes.
        normal: The class that means "nothing found". Its logit is 0 everywhere.
        window: The side of the square of cells that is averaged first.
    """

    def __init__(
        self, num_classes: int, normal: int | None = None, window: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.num_classes, self.normal, self.window = num_classes, normal, window

    def build(self, input_shape: tuple) -> None:
        self.bias = self.add_weight((self.num_classes,), "zeros", name="bias")
        self.growth = self.add_weight((), "zeros", trainable=False, name="growth")
        self.usual_cells = self.add_weight((), "ones", trainable=False, name="usual_cells")

    def call(self, cells: Tensor) -> Tensor:
        cells = average_windows(cells, self.window)
        logits = damped(cells, self.num_classes, ops)
        logits = logits + self.bias - self.growth * excess(cells, self.usual_cells)
        return ops.multiply(logits, (np.arange(self.num_classes) != self.normal).astype("float32"))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:3], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        names = ("num_classes", "normal", "window")
        return super().get_config() | {name: getattr(self, name) for name in names}


def excess(cells: Tensor, usual: Tensor) -> Tensor:
    """The logarithm of how many times the `usual` count a map has, or 0 if it has no more."""
    _, rows, columns, _ = ops.shape(cells)
    return ops.relu(ops.log(ops.cast(rows * columns, "float32") / usual))


def average_windows(cells: Tensor, window: int) -> Tensor:
    """Each cell's mean with its neighbours.

    Past an edge lies the photo's mean cell. A mean of fewer cells would vary more, and stand out.
    """
    if window == 1:
        return cells
    usual = ops.mean(cells, axis=(1, 2), keepdims=True)
    cells = ops.pad(cells - usual, [(0, 0), *[(window // 2,) * 2] * 2, (0, 0)])
    return ops.average_pool(ops.average_pool(cells, (window, 1), 1), (1, window), 1) + usual
