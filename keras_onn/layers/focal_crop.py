from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.geometry import SizeLike, as_points, as_size, window_start
from keras_onn.layers.cutting import cut_at, cut_fixed
from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class FocalCrop(keras.layers.Layer):
    """Cuts a crop round each focal point from each level, shifted to lie inside the level.

    Input shape: a list of `(batch, height, width, channels)` levels, as from `ZoomPyramid`.

    Output shape: `(batch, focal points, levels, crop height, crop width, channels)`.

    Args:
        crop_size: An integer or `(height, width)`.
        focal_points: `(x, y)` pairs within [0, 1]. The default is the paper's five.

    Call arguments:
        levels: The list of levels.
        focal_points: Optionally `(batch, focal points, 2)`: each image's own points. In a tensor,
            whose values a compiled graph cannot check, a point outside [0, 1] moves to the edge.

    Example:

    >>> levels = [np.zeros((2, side, side, 3)) for side in (32, 64, 128)]
    >>> tuple(FocalCrop(crop_size=32)(levels).shape)
    (2, 5, 3, 32, 32, 3)
    """

    def __init__(
        self,
        crop_size: SizeLike = 224,
        focal_points: Sequence[Sequence[float]] | None = None,
        **kwargs: Any,
    ) -> None:
        # Half precision cannot tell neighbouring pixels' coordinates apart.
        super().__init__(**{"autocast": False, **kwargs})
        self.crop_size = as_size(crop_size, "crop_size")
        self.focal_points = as_points(focal_points)

    def __call__(self, levels: Sequence[Tensor], focal_points: Tensor = None, **kwargs: Any) -> Any:
        if focal_points is None:
            return super().__call__(levels, **kwargs)
        if isinstance(focal_points, np.ndarray):  # Once they are tensors, it is too late to check.
            as_points(focal_points.reshape(-1, 2).tolist())
        return super().__call__(levels, focal_points=focal_points, **kwargs)

    def call(self, levels: Sequence[Tensor], focal_points: Tensor = None) -> Tensor:
        self._check([level.shape for level in levels])
        if focal_points is not None:
            focal_points = ops.cast(focal_points, "float32")
            self._count(focal_points.shape)
        crops = []
        for level in levels:
            level = ops.cast(level, self.compute_dtype)
            if focal_points is None and None not in tuple(level.shape[1:3]):
                crops.append(self._slice(level))
            else:
                crops.append(self._gather(level, focal_points))
        return ops.stack(crops, axis=2)

    def _slice(self, level: Tensor) -> Tensor:
        (_, height, width, _), (tall, wide) = level.shape, self.crop_size
        windows = [
            (level, window_start(y, height, tall), window_start(x, width, wide))
            for x, y in self.focal_points
        ]
        return cut_fixed(windows, self.crop_size)

    def _gather(self, level: Tensor, points: Tensor) -> Tensor:
        batch, height, width, _ = ops.shape(level)
        if points is None:
            points = ops.convert_to_tensor([self.focal_points], "float32")
        tops = _start(points[..., 1], height, self.crop_size[0])
        lefts = _start(points[..., 0], width, self.crop_size[1])
        return cut_at(level, ops.arange(batch, dtype="int32")[:, None], tops, lefts, self.crop_size)

    def _check(self, shapes: Sequence[Any]) -> None:
        for shape in shapes:
            if len(shape) != 4:
                raise ValueError(
                    "`levels` must be a list of (batch, height, width, channels) tensors. "
                    f"Received an item of shape {tuple(shape)}"
                )
            if any((shape[1 + axis] or np.inf) < self.crop_size[axis] for axis in (0, 1)):
                raise ValueError(
                    "The crop is larger than its level. "
                    f"Received: crop_size={self.crop_size}, a level of {tuple(shape[1:3])}"
                )

    def _count(self, shape: Any) -> int | None:
        if len(shape) != 3 or shape[2] != 2:
            raise ValueError(
                f"`focal_points` must have shape (batch, points, 2). Received: {tuple(shape)}"
            )
        return shape[1]

    def compute_output_spec(self, levels: Sequence[Tensor], focal_points: Tensor = None) -> Tensor:
        self._check([level.shape for level in levels])
        count = len(self.focal_points) if focal_points is None else self._count(focal_points.shape)
        batch, _, _, channels = levels[0].shape
        shape = (batch, count, len(levels), *self.crop_size, channels)
        return keras.KerasTensor(shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        config = {"crop_size": self.crop_size, "focal_points": self.focal_points}
        return super().get_config() | config


def _start(points: Tensor, level: Any, crop: int) -> Tensor:
    """`geometry.window_start` for a tensor of points."""
    side = ops.cast(level, "float32")
    return ops.cast(ops.clip(ops.round(points * side - crop / 2), 0.0, side - crop), "int32")
