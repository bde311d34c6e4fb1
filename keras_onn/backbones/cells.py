"""A backbone cut short, so that it gives a vector for each small cell of its input."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import layers, ops

from keras_onn.backbones.graph import Tensor, rewire
from keras_onn.tiling import Tiling

__all__ = ["CELL_BACKBONE", "DEPTHS", "cell_backbone"]

CELL_BACKBONE = "cell_backbone"


class Depth(NamedTuple):
    """Which layers a scan reads.

    Attributes:
        divisions: How many cells span the tiles' overlap: at 32 px, cells of 16 px or of 32.
        maps: How many feature maps are joined, from the coarsest that is as fine as a cell.
        window: The side of the square of cells that is averaged before any cell is scored.
    """

    divisions: int
    maps: int
    window: int

    def stride(self, tiling: Tiling) -> int:
        return tiling.overlap // self.divisions


# Middle layers see a thing of a few dozen pixels. The last knows objects, which span more cells.
DEPTHS = {"middle": Depth(2, 2, 1), "last": Depth(1, 1, 5)}


def cell_backbone(backbone: keras.Model, depths: Sequence[str]) -> keras.Model | None:
    """A copy with crops in, and a `(rows, columns, width)` map out for each of `depths`.

    It ends at the last layer that is read. It is `None` if the backbone shows no feature map.
    """
    tiling = Tiling(tuple(backbone.inputs[0].shape[1:3]))
    by_stride: dict[int, Tensor] = {}

    def watch(layer: Any, output: Any) -> None:
        shape: Any = getattr(output, "shape", ())
        # A map of one cell is a pooled vector, such as a squeeze-and-excite block's.
        is_map = len(shape) == 4 and all(side and side > 1 for side in shape[1:3])
        # With no more channels than colours, it is still the pixels.
        if is_map and shape[3] > 3 and not isinstance(layer, layers.ZeroPadding2D):
            by_stride[2 ** round(math.log2(max(tiling.crop[0] / shape[1], 1)))] = output

    inputs = rewire(backbone, watch=watch).inputs[0]
    if not by_stride:
        return None
    outputs = []
    for depth in (DEPTHS[name] for name in depths):
        stride = depth.stride(tiling)
        read = [s for s in sorted(by_stride) if s <= stride][-depth.maps :] or [min(by_stride)]
        maps = [_as_cells(by_stride[s], max(stride // s, 1), tiling.grid(stride)) for s in read]
        outputs.append(ops.concatenate(maps, axis=-1) if len(maps) > 1 else maps[0])
    return keras.Model(inputs, outputs if len(outputs) > 1 else outputs[0], name=CELL_BACKBONE)


def _as_cells(features: Tensor, ratio: int, grid: tuple[int, int]) -> Tensor:
    """`ratio` by `ratio` vectors become one. A maximum keeps a speck that a mean would dilute."""
    size = grid[0] * ratio, grid[1] * ratio
    if tuple(features.shape[1:3]) != size:  # Unpadded convolutions lose a rim.
        features = layers.Resizing(*size)(features)
    return layers.MaxPooling2D(ratio)(features) if ratio > 1 else features
