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
        """Answers as `head` does on the whole image."""
        spare = self.hidden.kernel.shape[0] - len(head.kernel)
        joined = Linear(np.pad(head.kernel, [(0, spare), (0, 0)]), head.bias)
        carry(joined, self.hidden, self.logits)

    def start_from_views(self, head: Linear) -> None:
        """Answers as `head` does on the mean of a focal point's levels."""
        levels = self.hidden.kernel.shape[0] // len(head.kernel)
        joined = Linear(np.tile(head.kernel, (levels, 1)) / levels, head.bias)
        carry(joined, self.hidden, self.logits)

    def get_config(self) -> dict[str, Any]:
        config = {"num_classes": self.num_classes, "units": self.units, "dropout": self.dropout}
        return super().get_config() | config


def carry(head: Linear, hidden: keras.Layer, logits: keras.Layer) -> None:
    """Makes two Dense layers with a ReLU between them compute `head`, if they are wide enough.

    A pair of units carries a logit through the ReLU. Half of all units are copies of such pairs,
    or dropout would remove whole logits. The others keep their random inputs, to learn the rest.
    """
    classes = logits.units
    if 2 * classes > hidden.units:
        return
    copies = max(hidden.units // (4 * classes), 1)
    signs = np.tile(np.hstack([np.eye(classes), -np.eye(classes)]), copies)
    kernel, bias = (weight.copy() for weight in hidden.get_weights())
    used = signs.shape[1]
    kernel[:, :used], bias[:used] = head.then(signs / np.sqrt(copies))
    hidden.set_weights([kernel, bias])
    outgoing = np.pad(signs.T / np.sqrt(copies), [(0, hidden.units - used), (0, 0)])
    logits.set_weights([outgoing, np.zeros(classes)])
