from types import SimpleNamespace
from typing import Any

import keras
from keras import layers, ops

from keras_onn.backbones.graph import Tensor
from keras_onn.backbones.own_head import OwnHead

KEEP_CHANNELS = layers.Dropout | layers.Flatten | layers.Reshape | layers.LayerNormalization


@keras.saving.register_keras_serializable(package="keras_onn")
class Backbone(keras.Model):
    """A Functional model with crops of 0..255 pixels in, and one vector out.

    Make one with `build_backbone`. Models that are given the same `Backbone` share its weights.

    Attributes:
        own_head: The layer that was cut off a user's classifier. It is not saved.
    """

    # Only with this signature does every supported Keras save a subclass's graph.
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        vector = self.outputs[0]
        self._own = SimpleNamespace(head=None)  # Keras would wrap and track a tuple.
        pools = [layer for layer in self.layers if isinstance(layer, layers.GlobalAveragePooling2D)]
        # A backbone that pools nowhere has no map, and its vector stands in for one.
        cells = pools[-1].input if pools else ops.expand_dims(ops.expand_dims(vector, 1), 1)
        self.crop_size = tuple(self.inputs[0].shape[1:3])
        self.width = vector.shape[1]
        after = self.layers[self.layers.index(pools[-1]) + 1 :] if pools else []
        keeps = all(isinstance(layer, KEEP_CHANNELS) for layer in after)
        self.is_mean_of_map = keeps and cells.shape[-1] == self.width
        self.map_shape = tuple(cells.shape[1:])
        # A bound method is not tracked, so the weights are listed and saved once.
        self._read = keras.Model(self.inputs[0], [vector, cells]).__call__

    @property
    def own_head(self) -> OwnHead | None:
        return self._own.head

    def take_own_head(self, other: OwnHead | None = None) -> OwnHead | None:
        """Swaps `own_head` for `other`."""
        head, self._own.head = self._own.head, other
        return head

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        if training is None:  # Keras's augmentation layers take silence for training.
            return self(inputs, training=False)
        return super().call(inputs, training=training, mask=mask)

    def with_map(self) -> keras.Model:
        """A model that gives what `read` does."""
        return self._read.__self__

    def read(self, crops: Tensor) -> list[Tensor]:
        """Each crop's vector, and the feature map from which it was pooled."""
        return self._read(crops, training=False)
