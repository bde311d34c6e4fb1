"""The one way in which a graph cuts windows: `FocalCrop`'s crops, `ONN`'s views, a scan's tiles."""

from collections.abc import Sequence

from keras import ops

from keras_onn.geometry import Size
from keras_onn.layers.resampling import Tensor, resample

__all__ = ["cut_at", "cut_fixed", "pyramid"]


def pyramid(images: Tensor, sizes: Sequence[Size], dtype: str) -> list[Tensor]:
    """The images at each of `sizes`, each made straight from the input."""
    return [ops.cast(resample(images, size), dtype) for size in sizes]


def cut_fixed(windows: Sequence[tuple[Tensor, int, int]], size: Size) -> Tensor:
    """`(batch, windows, height, width, channels)` from a `(level, top, left)` for each window."""
    return ops.stack([level[:, y : y + size[0], x : x + size[1]] for level, y, x in windows], 1)


def cut_at(level: Tensor, images: Tensor, tops: Tensor, lefts: Tensor, size: Size) -> Tensor:
    """Windows whose image and corner are tensors of one shape. Past an edge, that edge repeats."""
    _, height, width, channels = ops.shape(level)
    rows = ops.minimum(tops[..., None] + ops.arange(size[0], dtype="int32"), height - 1)
    columns = ops.minimum(lefts[..., None] + ops.arange(size[1], dtype="int32"), width - 1)
    pixels = (images[..., None] * height + rows)[..., :, None] * width + columns[..., None, :]
    return ops.take(ops.reshape(level, (-1, channels)), pixels, axis=0)
