"""Copies of a backbone with a change to the graph."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_onn.backbones.backbone import Backbone
from keras_onn.backbones.graph import Tensor, altered, rewire


def with_pool_dropout(backbone: Backbone, rate: float) -> Backbone:
    """Adds dropout after each max pooling layer, as the ONN paper does to VGG16."""

    def call(layer: Any, x: Tensor) -> Tensor | None:
        pools = isinstance(layer, layers.MaxPooling2D)
        return layers.Dropout(rate)(altered(layer)(x)) if pools else None

    return rewire(backbone, call)


def stack_levels(backbone: Backbone, levels: int) -> Backbone:
    """Makes each run of `levels` crops in a batch one input with `3 * levels` channels.

    The first convolution's kernel is repeated and divided by `levels`, so that equal crops give
    the features that one of them gave before.
    """
    first = next((layer for layer in backbone.layers if isinstance(layer, layers.Conv2D)), None)
    if first is None:
        raise ValueError('`unifier="stacked"` needs a backbone with a top-level Conv2D layer.')

    def call(layer: Any, x: Tensor) -> Tensor | None:
        if layer is not first:
            return None
        _, height, width, channels = x.shape
        x = ops.transpose(ops.reshape(x, (-1, levels, height, width, channels)), (0, 2, 3, 1, 4))
        wide: keras.Layer = altered(layer)
        x = wide(ops.reshape(x, (-1, height, width, levels * channels)))
        kernel, *bias = layer.get_weights()
        wide.set_weights([np.tile(kernel, (1, 1, levels, 1)) / levels, *bias])
        return x

    model = rewire(backbone, call)
    return Backbone(model.inputs[0], model.outputs[0], maps=model.maps, name="stacked_backbone")
