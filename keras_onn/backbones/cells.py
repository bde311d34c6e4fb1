"""A backbone cut short, so that it gives a vector for each small cell of its input."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_onn.backbones.backbone import Backbone
from keras_onn.backbones.graph import Tensor, copy_graph
from keras_onn.backbones.maps import DEPTHS, FeatureMap
from keras_onn.backbones.survey import find_maps
from keras_onn.tiling import Tiling

__all__ = ["CELL_BACKBONE", "DEPTHS", "cell_backbone"]

CELL_BACKBONE = "cell_backbone"


def cell_backbone(backbone: keras.Model, depths: Sequence[str]) -> keras.Model | None:
    """A copy with crops in, and a `(rows, columns, width)` map out for each of `depths`.

    It ends at the last layer that is read. It is `None` if the backbone shows no feature map.
    """
    maps = backbone.maps if isinstance(backbone, Backbone) else find_maps(backbone)
    if not maps.last:
        return None
    tiling, (copy, outputs) = Tiling(backbone.input_shape[1:3]), copy_graph(backbone)
    cells = []
    for depth in depths:
        stride = DEPTHS[depth].stride(tiling)
        parts = [
            _as_cells(each, outputs, stride, tiling, f"{depth}_cells_{each.stride}")
            for each in getattr(maps, depth)
        ]
        cells.append(layers.concatenate(parts, name=f"{depth}_cells") if parts[1:] else parts[0])
    return keras.Model(copy.inputs[0], cells if cells[1:] else cells[0], name=CELL_BACKBONE)


def _as_cells(
    source: FeatureMap, outputs: dict[str, Tensor], stride: int, tiling: Tiling, name: str
) -> Tensor:
    """A map with one vector for each `stride` pixels."""
    features, ratio = source.read(outputs, name), max(stride // source.stride, 1)
    size = tuple(side * ratio for side in tiling.grid(stride))
    if tuple(features.shape[1:3]) != size:  # Unpadded convolutions lose a rim.
        features = layers.Resizing(*size, name=f"{name}_resize")(features)
    # A maximum keeps a speck that a mean would dilute. But a token says as much below zero.
    pool = layers.AveragePooling2D if source.grid else layers.MaxPooling2D
    return pool(ratio, name=f"{name}_pool")(features) if ratio > 1 else features
