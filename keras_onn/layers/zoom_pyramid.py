from typing import Any

import keras

from keras_onn.geometry import SizeLike, level_sizes
from keras_onn.layers.cutting import pyramid
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class ZoomPyramid(keras.layers.Layer):
    """Resizes images to levels of side `round(crop_size * zoom**level)`, with antialiasing.

    See section 3.2 of Fennessy and Vorobeychik, "Optical Neural Networks". Each level is made
    straight from the input, and is squashed to its size whatever the input's aspect ratio.

    Input shape: `(batch, height, width, channels)`, any size, integer or float.

    Output shape: a list of `levels` float tensors, coarsest first.

    Args:
        levels: The number of levels.
        crop_size: The coarsest level's size: an integer or `(height, width)`.
        zoom: The ratio between neighbouring levels.
        base_size: The finest level's size, in place of `zoom`. Without either, twice `crop_size`.

    Example:

    >>> levels = ZoomPyramid(levels=4, crop_size=224, zoom=1.683)(np.zeros((1, 90, 120, 3)))
    >>> [level.shape[1] for level in levels]
    [224, 377, 634, 1068]
    """

    def __init__(
        self,
        levels: int = 4,
        crop_size: SizeLike = 224,
        zoom: float | None = None,
        base_size: SizeLike | None = None,
        **kwargs: Any,
    ) -> None:
        # Under mixed precision, pixels are still summed in float32.
        super().__init__(**{"autocast": False, **kwargs})
        self.sizes = tuple(level_sizes(levels, crop_size, zoom, base_size))
        self.levels = levels
        self.crop_size = crop_size
        self.zoom = zoom
        self.base_size = base_size
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, images: Tensor) -> list[Tensor]:
        return pyramid(images, self.sizes, self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple) -> list[tuple]:
        return [(input_shape[0], *size, input_shape[3]) for size in self.sizes]

    def get_config(self) -> dict[str, Any]:
        names = ("levels", "crop_size", "zoom", "base_size")
        return super().get_config() | {name: getattr(self, name) for name in names}
