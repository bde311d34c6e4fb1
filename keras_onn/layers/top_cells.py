from typing import Any

import keras
from keras import ops

from keras_onn.estimators.cell_head import TOP
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class TopCells(keras.layers.Layer):
    """For each class, the mean of its `top` strongest cells: multiple-instance pooling.

    Input shape: `(batch, rows, columns, classes)`.

    Output shape: `(batch, classes)`, always float32.

    Args:
        top: How many cells count. A map with fewer repeats its weakest.

    Example:

    >>> evidence = np.array([9.0, 1, 2, 5]).reshape(1, 2, 2, 1)
    >>> float(TopCells(top=2)(evidence)[0, 0])
    7.0
    """

    def __init__(self, top: int = TOP, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        if not isinstance(top, int) or top < 1:
            raise ValueError(f"`top` must be a positive integer. Received: top={top}")
        self.top = top
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, evidence: Tensor) -> Tensor:
        _, rows, columns, classes = ops.shape(evidence)
        cells = ops.swapaxes(ops.reshape(evidence, (-1, rows * columns, classes)), 1, 2)
        weakest = ops.min(cells, axis=2, keepdims=True)
        cells = ops.concatenate([cells, *[weakest] * (self.top - 1)], axis=2)
        return ops.mean(ops.top_k(cells, self.top)[0], axis=2)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"top": self.top}
