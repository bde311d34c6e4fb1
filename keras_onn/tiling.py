"""How a scan covers a photo with tiles, and puts their cells back together.

Each function takes its array library as `xp`: NumPy, or `keras.ops` for sizes that only a running
graph knows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_onn.geometry import Size

__all__ = ["Axis", "Tiling", "assemble", "cut_tile", "level_size"]

LOWEST = -1e9


def level_size(height: Any, width: Any, frame: Size | None, xp: Any = np) -> tuple[Any, Any]:
    """The size at which a photo is read: shrunk, never enlarged, until it just covers `frame`.

    Short side goes with short side, so a turned photo is read at the same scale, and so is one that
    has grown along one side only.

    >>> [int(side) for side in level_size(3000, 4000, (600, 800))]
    [600, 800]
    """
    if frame is None:
        return height, width
    sides = xp.array(xp.stack([height, width]), "float32")
    scale = xp.maximum(min(frame) / xp.min(sides), max(frame) / xp.max(sides))
    level = xp.array(xp.maximum(xp.round(sides * xp.minimum(scale, 1.0)), 1.0), "int32")
    return level[0], level[1]


class Axis(NamedTuple):
    """The tiles along one side of a level.

    Attributes:
        starts: Each tile's first pixel. The last tile may reach past the edge.
        cells: For each cell of the level, its place among those of all tiles, laid end to end.
    """

    starts: Any
    cells: Any


@dataclass(frozen=True)
class Tiling:
    """Crop-sized tiles that overlap, so that no cell needs to come from a tile's very edge.

    Attributes:
        crop: A tile's size.
    """

    crop: Size

    @property
    def overlap(self) -> int:
        """32 px, or for a small crop the power of two that is about a quarter of it."""
        return min(32, 2 ** max((min(self.crop) // 4).bit_length() - 1, 1))

    def grid(self, stride: int) -> Size:
        """The cells in a tile."""
        return -(-self.crop[0] // stride), -(-self.crop[1] // stride)

    def axis(self, length: Any, dimension: int, stride: int, xp: Any = np) -> Axis:
        """The tiles along `length` px. Their starts do not depend on `stride`."""
        unit = self.overlap
        units, span = -(-length // unit), max(self.crop[dimension] // unit, 1)
        step, last = max(span - 1, 1), xp.maximum(units - span, 0)
        count = -(-last // step) + 1
        starts = xp.minimum(xp.arange(count, dtype="int32") * step, last)
        per_unit = unit // stride
        cells = xp.arange(-(-length // stride), dtype="int32")
        tiles = xp.minimum(xp.maximum(cells - per_unit // 2, 0) // (step * per_unit), count - 1)
        within = xp.maximum(cells - xp.take(starts, tiles) * per_unit, 0)
        return Axis(starts * unit, tiles * self.grid(stride)[dimension] + within)

    def count(self, height: Any, width: Any, xp: Any = np) -> Any:
        """How many tiles cover a level."""
        rows, columns = (self.axis(n, d, self.overlap, xp) for d, n in enumerate((height, width)))
        return xp.shape(rows.starts)[0] * xp.shape(columns.starts)[0]

    def maxima(self, plane: Any, size: Any, level: Any, stride: int, xp: Any = np) -> Any:
        """For each tile of `level`, the highest of the cells of `plane` that reach into its own.

        `plane` is a map of the same photo at another `size`. Tiles come row by row.
        """
        for dimension in (0, 1):
            axis = self.axis(level[dimension], dimension, stride, xp)
            owners = axis.cells // self.grid(stride)[dimension]
            tenths = 10 * xp.arange(xp.shape(plane)[0], dtype="int32")
            places = ((tenths + n) * level[dimension] // (10 * size[dimension]) for n in (1, 9))
            first, last = (xp.take(owners, xp.minimum(x, xp.shape(owners)[0] - 1)) for x in places)
            tiles = xp.arange(xp.shape(axis.starts)[0], dtype="int32")[:, None]
            is_in = xp.expand_dims((first[None] <= tiles) & (tiles <= last[None]), 2)
            plane = xp.transpose(xp.max(xp.where(is_in, plane[None], LOWEST), axis=1))
        return xp.reshape(plane, (-1,))


def cut_tile(pixels: np.ndarray, top: int, left: int, crop: Size) -> np.ndarray:
    """Past an edge, that edge repeats."""
    tile = pixels[top : top + crop[0], left : left + crop[1]]
    missing = [(0, crop[0] - tile.shape[0]), (0, crop[1] - tile.shape[1]), (0, 0)]
    return tile if tile.shape[:2] == tuple(crop) else np.pad(tile, missing, "edge")


def assemble(maps: Any, rows: Axis, columns: Axis, xp: Any = np) -> Any:
    """`(images * tiles, height, width, channels)` maps as one map for each image."""
    down, across = xp.shape(rows.starts)[0], xp.shape(columns.starts)[0]
    _, height, width, channels = maps.shape
    tiles = xp.reshape(maps, (-1, down * across * height * width, channels))
    row = rows.cells // height * (across * height * width) + rows.cells % height * width
    column = columns.cells // width * (height * width) + columns.cells % width
    return xp.take(tiles, row[:, None] + column[None, :], axis=1)
