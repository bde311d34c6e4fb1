"""What the looks share that squash a photo to a fixed size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from keras_onn.data.images import Source, read_image
from keras_onn.geometry import Size
from keras_onn.inference.litert import Engine
from keras_onn.layers.linear_unifier import normalize
from keras_onn.models import ONN, BRPClassifier
from keras_onn.runs import Classifier

MOST_PHOTOS, MOST_PIXELS = 16, 16_000_000  # In a batch.


def fixed_input(model: Classifier) -> tuple[int, int, int] | None:
    """The input shape of a model that must be called whole; `None` if it can go crop by crop."""
    if isinstance(model, ONN):
        return (*model.geometry.base_size, 3) if model.is_stacked else None
    return model.image_shape if isinstance(model, BRPClassifier) else None


def input_size(model: Classifier) -> Size:
    """The size beyond which an image holds nothing for a model that squashes it."""
    return (fixed_input(model) or model.geometry.base_size)[:2]


def mean_view(features: Any) -> Any:
    """`(batch, views, width)` as `(batch, width)`, with the same say for every view."""
    return ops.mean(normalize(ops.cast(features, "float32")), axis=1)


class SquashingLook:
    engines: Sequence[Engine] = ()

    def __init__(self, model: Classifier) -> None:
        self.model, self._size = model, input_size(model)
        self.batch_size = int(np.clip(MOST_PIXELS // np.prod(self._size), 1, MOST_PHOTOS))

    def read(self, source: Source) -> Image.Image:
        return read_image(source, self._size, self.model.value_range)
