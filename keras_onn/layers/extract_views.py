from collections.abc import Sequence
from typing import Any

import keras

from keras_onn.layers.cutting import cut_fixed, pyramid
from keras_onn.layers.resampling import Tensor, shrink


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
        used = sorted({view[0] for view in self.views})
        sizes = [self.sizes[n] for n in used]
        levels = pyramid(shrink(images, self.sizes[-1]), sizes, self.compute_dtype)
        return cut_fixed([(levels[used.index(n)], y, x) for n, y, x in self.views], self.sizes[0])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], len(self.views), *self.sizes[0], input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sizes": self.sizes, "views": self.views}
