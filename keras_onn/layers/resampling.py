"""Antialiased resizing from ops that run on every backend, under XLA and in LiteRT.

The filter is Pillow's bilinear one. Each block of output rows depends on one narrow band of input
rows, so a resize is a gather and a batch of small matrix products, linear in the image's size.
"""

import math
from typing import Any

from keras import ops

from keras_onn.geometry import WHOLE

__all__ = ["is_large", "resample", "shrink"]

Tensor = Any
BLOCK = 16
LARGE = 2_000_000  # Pixels. Images that may be this large go one at a time, to bound the memory.


def resample(images: Tensor, size: Any, box: Any = WHOLE) -> Tensor:
    """Resizes `box` of `(batch, height, width, channels)` images to `size`, in float32.

    `box` is (left, top, right, bottom) within [0, 1]; it and `size` may hold tensors.
    """

    def resize(batch: Tensor) -> Tensor:
        batch = _resample_rows(batch, size[0], box[1], box[3])
        batch = _resample_rows(ops.swapaxes(batch, 1, 2), size[1], box[0], box[2])
        return ops.swapaxes(batch, 1, 2)

    count, height, width, _ = images.shape
    if count == 1 or (height and width and height * width < LARGE):
        return resize(images)
    return ops.map(lambda image: resize(image[None])[0], images)


def shrink(images: Tensor, limit: Any) -> Tensor:
    """Squashes each axis that is longer than `limit`, as the readers of image files do."""
    height, width = ops.shape(images)[1:3]
    if isinstance(height, int) and isinstance(width, int):
        size = min(height, limit[0]), min(width, limit[1])
        return ops.cast(images, "float32") if size == (height, width) else resample(images, size)
    return ops.cond(
        ops.logical_or(height > limit[0], width > limit[1]),
        lambda: resample(images, (ops.minimum(height, limit[0]), ops.minimum(width, limit[1]))),
        lambda: ops.cast(images, "float32"),
    )


def is_large(images: Tensor) -> bool:
    """Whether `images` are a batch whose size is known to be `LARGE`."""
    shape = tuple(getattr(images, "shape", ()))
    is_known = len(shape) == 4 and all(isinstance(side, int) for side in shape[1:3])
    return is_known and shape[1] * shape[2] >= LARGE


def _resample_rows(images: Tensor, count: Any, start: Any, stop: Any) -> Tensor:
    _, length, width, channels = ops.shape(images)
    blocks = (count + BLOCK - 1) // BLOCK
    rows, wanted = ops.cast(length, "float32"), ops.cast(count, "float32")
    # The band is sized for the whole image, so that its shape does not depend on the box.
    if isinstance(length, int) and isinstance(count, int):
        band = math.ceil((BLOCK + 1) * length / count) + 4
    else:
        band = ops.cast(ops.ceil((BLOCK + 1) * rows / wanted), "int32") + 4

    step = (stop - start) * rows / wanted
    reach = ops.maximum(step, 1.0)
    targets = ops.minimum(ops.cast(ops.arange(blocks * BLOCK), "float32"), wanted - 1)
    centres = ops.reshape(start * rows + (targets + 0.5) * step, (-1, BLOCK, 1))
    sources = ops.floor(centres[:, :1] - reach) + ops.cast(ops.arange(band), "float32")
    inside = ops.clip(sources, 0.0, rows - 1)
    weights = ops.relu(1 - ops.abs(sources + 0.5 - centres) / reach)
    weights = ops.where(ops.equal(sources, inside), weights, 0.0)
    weights = weights / ops.sum(weights, axis=-1, keepdims=True)

    flat = ops.reshape(images, (-1, length, width * channels))
    bands = ops.cast(ops.take(flat, ops.cast(inside[:, 0], "int32"), axis=1), "float32")
    resized = ops.matmul(weights[None], bands)
    return ops.reshape(resized, (-1, blocks * BLOCK, width, channels))[:, :count]
