from typing import Any

import keras
from keras import ops

from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class TokenPositions(keras.layers.Layer):
    """Lays patches out as tokens, each with its learnt position, behind a class token.

    Input shape: `(batch, rows, columns, width)`.

    Output shape: `(batch, 1 + rows * columns, width)`.
    """

    def build(self, shape: tuple[Any, ...]) -> None:
        start = keras.initializers.TruncatedNormal(stddev=0.02)
        self.class_token = self.add_weight((shape[3],), start, name="class_token")
        self.positions = self.add_weight(shape[1:], start, name="positions")

    def call(self, patches: Tensor) -> Tensor:
        _, rows, columns, width = patches.shape
        tokens = ops.reshape(patches + self.positions, (-1, rows * columns, width))
        first = ops.zeros_like(tokens[:, :1]) + self.class_token
        return ops.concatenate([first, tokens], axis=1)

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape[0], 1 + shape[1] * shape[2], shape[3]
