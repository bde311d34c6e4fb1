from typing import Any

import keras
from keras import layers, ops

from keras_onn.layers.resampling import Tensor

EPSILON = 1e-6


@keras.saving.register_keras_serializable(package="keras_onn")
class TransformerBlock(layers.Layer):
    """Self-attention, then a perceptron: each normalised first, scaled by channel, and added.

    The block of Dosovitskiy et al. (2021), with the LayerScale of Touvron et al. (2021).

    Input and output shape: `(batch, tokens, width)`.

    Args:
        heads: The number of attention heads, which divides the width.
    """

    trainable: bool

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, shape: tuple[Any, ...]) -> None:
        width, policy = shape[2], self.dtype_policy

        def norm(name: str) -> layers.Layer:
            layer = layers.LayerNormalization(epsilon=EPSILON, dtype=policy, name=name)
            layer.build((None, width))
            return layer

        def dense(name: str, inputs: int, outputs: int) -> layers.Layer:
            layer = layers.Dense(outputs, dtype=policy, name=name)
            layer.build((None, inputs))
            return layer

        self.attention_scale = self.add_weight((width,), "ones", name="attention_scale")
        self.perceptron_scale = self.add_weight((width,), "ones", name="perceptron_scale")
        self.attention_norm = norm("attention_norm")
        self.split = dense("split", width, 3 * width)
        self.join = dense("join", width, width)
        self.perceptron_norm = norm("perceptron_norm")
        self.widen = dense("widen", width, 4 * width)
        self.narrow = dense("narrow", 4 * width, width)
        self.trainable = self.trainable  # Parts that are made here did not hear of it.

    def call(self, tokens: Tensor) -> Tensor:
        _, count, width = tokens.shape
        x = ops.reshape(tokens, (-1, width))  # As rows, each product is one plain matmul.
        attended = self._attend(self.split(self.attention_norm(x)), count)
        x = x + self.join(attended) * self.attention_scale
        hidden = ops.gelu(self.widen(self.perceptron_norm(x)), approximate=False)
        return ops.reshape(x + self.narrow(hidden) * self.perceptron_scale, (-1, count, width))

    def _attend(self, rows: Tensor, count: int) -> Tensor:
        width = rows.shape[1] // 3
        depth = width // self.heads
        heads = ops.transpose(ops.reshape(rows, (-1, count, 3 * self.heads, depth)), (0, 2, 1, 3))
        query, key, value = ops.split(heads, 3, axis=1)
        shares = ops.softmax(ops.matmul(query * depth**-0.5, ops.transpose(key, (0, 1, 3, 2))))
        return ops.reshape(ops.transpose(ops.matmul(shares, value), (0, 2, 1, 3)), (-1, width))

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}
