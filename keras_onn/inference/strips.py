"""Wide depthwise convolutions, such as ConvNeXt's, as sums of strips that LiteRT runs quickly."""

from typing import Any

import keras
from keras import layers

from keras_onn.backbones.graph import Tensor, altered, leaves, rewire

__all__ = ["in_strips"]

MOST_TAPS = 25  # XNNPACK has no depthwise kernel for more, and is then up to 8 times slower.


def in_strips(network: keras.Model) -> keras.Model:
    """`network`, or a copy that gives the same."""
    return rewire(network, _strips) if any(map(_is_wide, leaves(network))) else network


def _is_wide(layer: Any) -> bool:
    if not isinstance(layer, layers.DepthwiseConv2D):
        return False
    (rows, columns), steps = layer.kernel_size, {*layer.strides, *layer.dilation_rate}
    return layer.padding == "same" and steps == {1} and rows * columns > MOST_TAPS >= columns


def _strips(layer: Any, x: Tensor) -> Tensor | None:
    if not _is_wide(layer):
        return None
    kernel, *bias = layer.get_weights()
    x = layers.ZeroPadding2D([((side - 1) // 2, side // 2) for side in layer.kernel_size])(x)
    height, parts = MOST_TAPS // kernel.shape[1], []
    for top in range(0, len(kernel), height):
        rows, own = kernel[top : top + height], [] if top else bias
        options = {"kernel_size": rows.shape[:2], "use_bias": bool(own), "padding": "valid"}
        strip = altered(layer, **options, activation=None, name=f"{layer.name}_{top}")
        parts.append(strip(layers.Cropping2D(((top, len(kernel) - top - len(rows)), (0, 0)))(x)))
        strip.set_weights([rows, *own])
    return layers.Activation(layer.activation)(layers.add(parts))
