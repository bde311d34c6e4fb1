from typing import Any

import keras
from keras import ops

from keras_onn.layers.resampling import Tensor

UNSEEN = -1e9  # Finite, so that a product with 0 is not NaN.


@keras.saving.register_keras_serializable(package="keras_onn")
class FocalMerge(keras.layers.Layer):
    """Merges several estimates of one image (ONN paper, section 3.4). Logits in, logits out.

    Input shape: `(batch, estimates, classes)`.

    Output shape: `(batch, classes)`, always float32.

    Args:
        mode: `"mean"` averages the probabilities, as the paper does. `"max"` keeps each class's
            highest logit, which suits evidence that shows in one view only.
        multi_label: Whether the logits feed sigmoids, in place of a softmax.

    Call arguments:
        logits: The estimates.
        seen: Optionally `(batch, estimates)`: 0 for an estimate to leave out, else 1.

    Example:

    >>> logits = np.log([[[0.9, 0.1], [0.5, 0.5]]])
    >>> keras.ops.convert_to_numpy(keras.ops.softmax(FocalMerge()(logits))).round(2)
    array([[0.7, 0.3]], dtype=float32)
    """

    def __init__(self, mode: str = "mean", multi_label: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        if mode not in ("mean", "max"):
            raise ValueError(f'The merge must be "mean" or "max". Received: {mode!r}')
        self.mode = mode
        self.multi_label = multi_label

    def call(self, logits: Tensor, seen: Tensor = None) -> Tensor:
        if logits.shape[1] == 1:
            return logits[:, 0]
        penalty = 0.0 if seen is None else (1 - seen[..., None]) * UNSEEN
        if self.mode == "max":
            return ops.max(logits + penalty, axis=1)
        if self.multi_label:
            yes, no = (ops.log_sigmoid(sign * logits) + penalty for sign in (1, -1))
            return ops.logsumexp(yes, axis=1) - ops.logsumexp(no, axis=1)
        return ops.logsumexp(ops.log_softmax(logits) + penalty, axis=1)

    def compute_output_shape(self, logits_shape: tuple) -> tuple:
        return (logits_shape[0], logits_shape[2])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mode": self.mode, "multi_label": self.multi_label}
