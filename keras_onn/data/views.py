"""Views of a decoded photo, for the code that runs outside a graph.

`layers.resampling` applies the same filter in a graph; here Pillow does it, several times faster.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_onn.geometry import WHOLE, Size

__all__ = ["cut_view", "fit_input"]


def cut_view(image: Image.Image, size: Size, box: Sequence[float] = WHOLE) -> np.ndarray:
    """`box` (left, top, right, bottom within [0, 1]) of the image, resized to `size`."""
    left, top, right, bottom = box
    pixels = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, pixels))


def fit_input(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """The whole image as `(height, width, channels)`, in grey if there is one channel."""
    height, width, channels = shape
    image = image.convert("L") if channels == 1 else image
    return cut_view(image, (height, width)).reshape(shape)
