from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_onn.layers.resampling import Tensor, resample, shrink


@keras.saving.register_keras_serializable(package="keras_onn")
class ExtractViews(keras.layers.Layer):
    """Cuts the listed views from images: `ZoomPyramid` and `FocalCrop` without the repeats.

    Input shape: `(batch, height, width, channels)`.

    Output shape: `(batch, views, crop height, crop width, channels)`.

    Args:
        sizes: The levels' sizes, coarsest first.
        views: `(level, top, left)` for each view.
    """

    def __init__(
        self, sizes: Sequence[Sequence[int]], views: Sequence[Sequence[int]], **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.sizes = tuple((height, width) for height, width in sizes)
        self.views = tuple(tuple(view) for view in views)

    def call(self, images: Tensor) -> Tensor:
        images = shrink(images, self.sizes[-1])
        levels = {n: resample(images, self.sizes[n]) for n in {view[0] for view in self.views}}
        height, width = self.sizes[0]
        crops = [levels[n][:, y : y + height, x : x + width] for n, y, x in self.views]
        return ops.cast(ops.stack(crops, axis=1), self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], len(self.views), *self.sizes[0], input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sizes": self.sizes, "views": self.views}
