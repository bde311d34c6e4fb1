from typing import Any

import keras
from keras import layers, ops

from keras_onn.backbones.graph import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class Backbone(keras.Model):
    """A Functional model with crops of 0..255 pixels in, and one vector out.

    Make one with `build_backbone`. Models that are given the same `Backbone` share its weights.
    """

    def __init__(
        self, inputs: Tensor, outputs: Tensor, name: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(inputs=inputs, outputs=outputs, name=name, **kwargs)
        vector = self.outputs[0]
        pools = [layer for layer in self.layers if isinstance(layer, layers.GlobalAveragePooling2D)]
        # A backbone that pools nowhere has no map, and its vector stands in for one.
        cells = pools[-1].input if pools else ops.expand_dims(ops.expand_dims(vector, 1), 1)
        self.crop_size = tuple(self.inputs[0].shape[1:3])
        self.width = vector.shape[1]
        self.map_shape = tuple(cells.shape[1:])
        # A bound method is not tracked, so the weights are listed and saved once.
        self._read = keras.Model(self.inputs[0], [vector, cells]).__call__

    def with_map(self) -> keras.Model:
        """A model that gives what `read` does."""
        return self._read.__self__

    def read(self, crops: Tensor) -> list[Tensor]:
        """Each crop's vector, and the feature map from which it was pooled."""
        return self._read(crops, training=False)
