from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.geometry import Size
from keras_onn.layers.cutting import cut_at
from keras_onn.layers.resampling import Tensor, shrink
from keras_onn.tiling import Axis, Tiling, assemble, level_size

TILES_AT_ONCE = 8


@keras.saving.register_keras_serializable(package="keras_onn")
class ReadTiles(keras.layers.Layer):
    """Runs a network over images of any size, a few tiles at a time, and joins the tiles' maps.

    The network runs as at inference, so BatchNorm keeps its statistics while the rest trains.

    Input shape: `(batch, height, width, 3)`.

    Output shape: `(batch, rows, columns, channels)`, a cell for each `stride` pixels of the level.

    Args:
        network: A model with tiles in and a map of cells out.
        stride: A cell's side.
        frame: The size that a larger image is shrunk to cover.
    """

    def __init__(
        self, network: keras.Model, stride: int, frame: Size | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.network, self.stride = network, stride
        self.frame = frame and (frame[0], frame[1])
        self.tiling = Tiling(tuple(network.input_shape[1:3]))
        self.built = True

    def level(self, images: Tensor) -> tuple[Any, Any]:
        """The size at which `images` are read."""
        return level_of(images, self.frame)

    def read(self, level: Tensor, rows: Axis, columns: Axis, tiles: Tensor) -> Tensor:
        """The maps of some tiles, which are numbered through all images, row by row."""
        down, across = ops.shape(rows.starts)[0], ops.shape(columns.starts)[0]
        tops = ops.take(rows.starts, tiles // across % down)
        lefts = ops.take(columns.starts, tiles % across)
        crops = cut_at(level, tiles // (down * across), tops, lefts, self.tiling.crop)
        crops = ops.reshape(crops, (ops.shape(tiles)[0], *self.tiling.crop, 3))
        return self.network(crops, training=False)

    def call(self, images: Tensor) -> Tensor:
        size = self.level(images)
        level, xp = shrink(images, size), np if isinstance(size[0], int) else ops
        rows, columns = self.axes(size, xp)
        count = ops.shape(images)[0] * self.tiling.count(*size, xp)
        return assemble(self.read_in_turns(level, rows, columns, count), rows, columns, ops)

    def axes(self, size: Any, xp: Any = ops) -> list[Axis]:
        axes = (self.tiling.axis(size[n], n, self.stride, xp) for n in (0, 1))
        return [Axis(*(ops.cast(x, "int32") for x in axis)) for axis in axes]

    def read_in_turns(
        self, level: Tensor, rows: Axis, columns: Axis, count: Any, tiles: Tensor = None
    ) -> Tensor:
        """`read`, for the first `count` of `tiles`, or of all."""
        # Turns are of one size, so the last may repeat a tile.
        turns = -(-count // TILES_AT_ONCE)
        each = -(-count // turns)
        places = ops.minimum(ops.arange(turns * each, dtype="int32"), count - 1)
        tiles = places if tiles is None else ops.take(tiles, places)
        maps = ops.map(partial(self.read, level, rows, columns), ops.reshape(tiles, (turns, each)))
        return ops.reshape(maps, (-1, *self.network.output_shape[1:]))[:count]

    def compute_output_spec(self, images: Tensor) -> Tensor:
        shape = images.shape[0], None, None, self.network.output_shape[-1]
        return keras.KerasTensor(shape, self.network.output.dtype)

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return super().get_config() | {
            "network": network,
            "stride": self.stride,
            "frame": self.frame,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ReadTiles":
        return cls(**config | {"network": keras.saving.deserialize_keras_object(config["network"])})


def level_of(images: Tensor, frame: Size | None) -> tuple[Any, Any]:
    size = ops.shape(images)[1:3]
    if all(isinstance(side, int) for side in size):
        height, width = level_size(size[0], size[1], frame)
        return int(height), int(width)
    return level_size(size[0], size[1], frame, ops)
