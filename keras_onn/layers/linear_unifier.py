from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.estimators.linear import Linear
from keras_onn.layers.resampling import Tensor

POOLINGS = ("mean", "context", "per_view")


@keras.saving.register_keras_serializable(package="keras_onn")
class LinearUnifier(keras.layers.Layer):
    """A linear head on normalised features, which works on any subset of the views.

    Input shape: `(batch, views, features)`, the whole image first.

    Output shape: logits, `(batch, views, classes)` for `"per_view"`, else `(batch, 1, classes)`.

    Args:
        num_classes: The number of classes.
        pooling: What the head reads. `"mean"`: the mean of the views. `"context"`: the whole image
            beside the mean of the others. `"per_view"`: each view by itself.
        normalize: Whether each view's features are first scaled to a root mean square of 1.

    Call arguments:
        features: The views' features.
        seen: Optionally `(batch, views)`: 1 where a view has been read, else 0.

    Example:

    >>> tuple(LinearUnifier(10, "per_view")(np.ones((2, 16, 960))).shape)
    (2, 16, 10)
    """

    def __init__(
        self, num_classes: int, pooling: str = "mean", normalize: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if pooling not in POOLINGS:
            raise ValueError(f"`pooling` must be one of {POOLINGS}. Received: pooling={pooling!r}")
        self.num_classes = num_classes
        self.pooling = pooling
        self.normalize = normalize
        self.logits = keras.layers.Dense(num_classes, dtype=self.dtype_policy, name="logits")

    def build(self, features_shape: tuple) -> None:
        self.logits.build((None, None, features_shape[-1] * (1 + (self.pooling == "context"))))

    def pool(self, features: Tensor, seen: Tensor = None) -> Tensor:
        """The rows that the linear head reads, `(batch, rows, width)`."""
        features = normalize(features) if self.normalize else features
        if self.pooling == "per_view":
            return features
        seen = ops.ones_like(features[..., 0]) if seen is None else ops.cast(seen, features.dtype)
        if self.pooling == "context":
            # Until another view has been read, the whole image stands in for them.
            alone = 1 - ops.minimum(ops.sum(seen[:, 1:], axis=1, keepdims=True), 1)
            seen = ops.concatenate([alone, seen[:, 1:]], axis=1)
        mean = ops.matmul((seen / ops.sum(seen, axis=1, keepdims=True))[:, None], features)
        return mean if self.pooling == "mean" else ops.concatenate([features[:, :1], mean], axis=2)

    def call(self, features: Tensor, seen: Tensor = None) -> Tensor:
        return self.logits(self.pool(features, seen))

    def start_from(self, head: Linear) -> None:
        # Beside the whole image, which such a head knows, the other views start at zero.
        spare = self.logits.kernel.shape[0] - len(head.kernel)
        self.logits.set_weights([np.pad(head.kernel, [(0, spare), (0, 0)]), head.bias])

    def get_config(self) -> dict[str, Any]:
        names = ("num_classes", "pooling", "normalize")
        return super().get_config() | {name: getattr(self, name) for name in names}


def normalize(features: Tensor) -> Tensor:
    """L2 normalisation to a root mean square of 1, a scale that suits gradient descent too."""
    wide = ops.cast(features, "float32")
    scale = ops.rsqrt(ops.mean(ops.square(wide), axis=-1, keepdims=True) + 1e-24)
    return ops.cast(wide * scale, keras.backend.standardize_dtype(features.dtype))
