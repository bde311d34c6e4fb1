from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.estimators.linear import Linear
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class DenseUnifier(keras.layers.Layer):
    """The ONN paper's unifier (section 3.3): one hidden layer on a focal point's joined levels.

    Input shape: `(batch, focal points, levels, features)`.

    Output shape: logits, `(batch, focal points, classes)`.

    Args:
        num_classes: The number of classes.
        units: The hidden layer's width.
        dropout: The dropout rate before and after the hidden layer.

    Example:

    >>> tuple(DenseUnifier(10, units=64)(np.ones((2, 5, 4, 32))).shape)
    (2, 5, 10)
    """

    def __init__(
        self, num_classes: int, units: int = 2048, dropout: float = 0.75, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.units = units
        self.dropout = dropout
        policy = self.dtype_policy
        self.drop_input = keras.layers.Dropout(dropout, dtype=policy)
        self.hidden = keras.layers.Dense(units, "relu", dtype=policy, name="hidden")
        self.drop_hidden = keras.layers.Dropout(dropout, dtype=policy)
        self.logits = keras.layers.Dense(num_classes, dtype=policy, name="logits")

    def build(self, input_shape: tuple) -> None:
        self.hidden.build((None, None, input_shape[2] * input_shape[3]))
        self.logits.build((None, None, self.units))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        _, points, levels, width = ops.shape(features)
        joined = ops.reshape(features, (-1, points, levels * width))
        hidden = self.hidden(self.drop_input(joined, training=training))
        return self.logits(self.drop_hidden(hidden, training=training))

    def start_from(self, head: Linear) -> None:
        # It answers as `head` does on the whole image. A pair of units carries each logit through
        # the ReLU, and the others keep their random inputs, to learn from the finer levels.
        kernel, bias, _, _ = self.get_weights()
        width, pairs = len(head.kernel), 2 * self.num_classes
        signs = np.hstack([np.eye(self.num_classes), -np.eye(self.num_classes)])
        kernel, bias = kernel.copy(), bias.copy()
        kernel[:, :pairs] = 0
        kernel[:width, :pairs], bias[:pairs] = head.then(signs)
        outgoing = np.pad(signs.T, [(0, self.units - pairs), (0, 0)])
        self.set_weights([kernel, bias, outgoing, np.zeros(self.num_classes)])

    def get_config(self) -> dict[str, Any]:
        config = {"num_classes": self.num_classes, "units": self.units, "dropout": self.dropout}
        return super().get_config() | config
