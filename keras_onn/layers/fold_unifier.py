from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.estimators.linear import Linear
from keras_onn.layers.dense_unifier import carry
from keras_onn.layers.linear_unifier import normalize
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class FoldUnifier(keras.layers.Layer):
    """Folds each level into the next coarser one (ONN paper, section 5), for any number of levels.

    One gate, shared by all steps, decides for each unit how much of the finer levels' state to
    keep. The state is therefore a blend of the levels, with the same scale however many there are.

    Input shape: `(batch, focal points, levels, features)`, coarsest level first.

    Output shape: logits, `(batch, focal points, classes)`.

    Args:
        num_classes: The number of classes.
        units: The state's width.
        dropout: The dropout rate on the features and on the final state.

    Example:

    >>> fold = FoldUnifier(10, units=64)
    >>> [tuple(fold(np.ones((2, 5, levels, 32))).shape) for levels in (3, 6)]
    [(2, 5, 10), (2, 5, 10)]
    """

    def __init__(
        self, num_classes: int, units: int = 512, dropout: float = 0.3, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes, self.units, self.dropout = num_classes, units, dropout
        self.drop = keras.layers.Dropout(dropout, dtype=self.dtype_policy)
        self.embed = keras.layers.Dense(units, "relu", dtype=self.dtype_policy, name="embed")
        self.gate = keras.layers.Dense(units, "sigmoid", dtype=self.dtype_policy, name="gate")
        self.logits = keras.layers.Dense(num_classes, dtype=self.dtype_policy, name="logits")

    def build(self, input_shape: tuple) -> None:
        self.embed.build((None, None, None, input_shape[3]))
        self.gate.build((None, None, 2 * self.units))
        self.logits.build((None, None, self.units))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        embedded = self.embed(self.drop(normalize(features), training=training))
        *coarser, state = ops.unstack(embedded, axis=2)
        for level in reversed(coarser):
            keep = self.gate(ops.concatenate([state, level], axis=-1))
            state = keep * state + (1 - keep) * level
        return self.logits(self.drop(state, training=training))

    def start_from_views(self, head: Linear) -> None:
        """Answers with a blend of what `head` says of each level's normalised features."""
        carry(head, self.embed, self.logits)
        # Keeping three quarters of the state gives a few levels roughly equal shares.
        self.gate.set_weights([np.zeros(self.gate.kernel.shape), np.full(self.units, np.log(3))])

    def get_config(self) -> dict[str, Any]:
        names = ("num_classes", "units", "dropout")
        return super().get_config() | {name: getattr(self, name) for name in names}
