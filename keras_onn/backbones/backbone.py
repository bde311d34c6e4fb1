from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import keras
from keras import layers

from keras_onn.backbones.graph import Tensor, trace
from keras_onn.backbones.maps import Maps
from keras_onn.backbones.own_head import OwnHead
from keras_onn.backbones.survey import convolutional_maps


@keras.saving.register_keras_serializable(package="keras_onn")
class Backbone(keras.Model):
    """A Functional model with crops of 0..255 pixels in, and one vector out.

    Make one with `build_backbone`. Models that are given the same `Backbone` share its weights.

    Attributes:
        maps: Which layers give feature maps, their strides, and how each is read. It is saved.
        own_head: The layer that was cut off a user's classifier. It is not saved.
    """

    # Only with this signature does every supported Keras save a subclass's graph.
    def __init__(self, *args: Any, maps: Maps | dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        graph = keras.Model(self.inputs[0], self.outputs[0])
        if maps is None:  # As in the files of formats 1 and 2.
            maps = convolutional_maps(graph)
        self.maps = maps if isinstance(maps, Maps) else Maps.from_config(maps)
        self._own = SimpleNamespace(head=None)  # Keras would wrap and track a tuple.
        crops, steps = trace(graph)
        vector, outputs = steps[-1].output, {step.name: step.output for step in steps}
        if self.maps.pooled:
            cells = self.maps.pooled.read(outputs, "pooled_map")
        else:  # The vector stands in for a map.
            cells = layers.Reshape((1, 1, vector.shape[1]), name="pooled_map")(vector)
        self.crop_size = tuple(crops.shape[1:3])
        self.width = vector.shape[1]
        self.is_mean_of_map = self.maps.is_mean
        self.map_shape = tuple(cells.shape[1:])
        # A bound method is not tracked, so the weights are listed and saved once.
        self._read = keras.Model(crops, [vector, cells]).__call__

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

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"maps": asdict(self.maps)}
