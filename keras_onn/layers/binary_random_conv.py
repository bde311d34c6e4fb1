"""Fixed 0/1 kernels that slide over an image."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.layers._wiring import WiredLayer, positive_int

__all__ = ["BinaryRandomConv2D"]


@keras.saving.register_keras_serializable(package="keras_onn")
class BinaryRandomConv2D(WiredLayer):
    """A `BinaryRandomProjection` whose units are applied at every position. Nothing trains.

    Input shape: `(batch, height, width, channels)`.
    Output shape: `(batch, height - patch height + 1, width - patch width + 1, filters)`, float32.

    Args:
        filters: Channels of the output.
        patch_size: The kernel's size: an integer or `(height, width)`.
        density: The share of ones in a kernel.
        wiring: `"fixed"` or `"bernoulli"`, as in `BinaryRandomProjection`.
        seed: Decides the kernels. `None` draws one, which the config keeps.

    Example:
        >>> layer = BinaryRandomConv2D(filters=8, patch_size=7, density=0.2, seed=0)
        >>> tuple(layer(np.ones((1, 28, 28, 1))).shape)
        (1, 22, 22, 8)
    """

    def __init__(
        self,
        filters: int,
        patch_size: int | Sequence[int],
        density: float = 0.1,
        wiring: str = "fixed",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(patch_size, density, wiring, seed, **kwargs)
        self.filters = positive_int("filters", filters)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Sequence[Any]) -> None:
        patch = self._patch_shape(input_shape)
        size = math.prod(patch)
        kernel = np.zeros((size + 1, self.filters), "float32")  # the padding, -1, lands last
        kernel[self._draw(self.filters, size), np.arange(self.filters)] = 1
        self.kernel = self.add_weight(
            shape=(*patch, self.filters),
            initializer="zeros",
            dtype="float32",
            trainable=False,
            autocast=False,
            name="kernel",
        )
        self.kernel.assign(kernel[:size].reshape(self.kernel.shape))

    def call(self, inputs: Any) -> Any:
        return ops.conv(ops.cast(inputs, "float32"), self.kernel, data_format="channels_last")

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), "float32")

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(input_shape[1:3], self._patch_shape(input_shape)[:2], strict=True)
        sides = (None if side is None else side - patch + 1 for side, patch in pairs)
        return (input_shape[0], *sides, self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"filters": self.filters}
