from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_onn.estimators.losses import to_logits
from keras_onn.layers.fitted import fitted_weight
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class Advice(keras.layers.Layer):
    """What a committee's other members add to its lead's logits: the sum of theirs, and a bias.

    Input shape: a list of `(batch, classes)` probabilities.

    Output shape: `(batch, classes)`, always float32.

    Args:
        normal: The class that means "nothing found". Its logit is 0.
        multi_label: Whether each class has a sigmoid of its own.
    """

    def __init__(self, normal: int | None = None, multi_label: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.normal, self.multi_label = normal, multi_label

    def build(self, shapes: Sequence[tuple]) -> None:
        self.bias = fitted_weight(self, "bias", 0, shapes[0][1])

    def call(self, answers: Sequence[Tensor]) -> Tensor:
        logits = sum((to_logits(each, self.multi_label, ops) for each in answers), self.bias)
        if self.multi_label:
            return logits
        if self.normal is None:
            return logits - ops.mean(logits, axis=1, keepdims=True)
        return logits - logits[:, self.normal, None]

    def compute_output_shape(self, shapes: Sequence[tuple]) -> tuple:
        return shapes[0]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"normal": self.normal, "multi_label": self.multi_label}


def advised(probabilities: Tensor, advice: Tensor, multi_label: bool) -> Tensor:
    """`probabilities`, with `advice` added to their logits."""
    logits = to_logits(probabilities, multi_label, ops) + advice
    return ops.sigmoid(logits) if multi_label else ops.softmax(logits)
