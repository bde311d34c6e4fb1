"""The last layer of a user's classifier: cut off to leave a backbone, and kept as a first head."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import activations, layers, ops

from keras_onn.backbones.graph import Tensor
from keras_onn.estimators.linear import Linear

__all__ = ["OwnHead", "cut_head"]

ENDINGS = (activations.linear, activations.softmax, activations.sigmoid, activations.log_softmax)
SHAPING = layers.Flatten | layers.Reshape | layers.Dropout | layers.Softmax | layers.Identity


class OwnHead(NamedTuple):
    """A classifier's logits from the backbone's vector, and the activation that followed them."""

    linear: Linear
    ending: Any

    def for_classes(self, count: int, multi_label: bool) -> Linear | None:
        """The head, if it answers the same kind of question about as many classes."""
        outputs = len(self.linear.bias)
        if outputs == 1 and count == 2 and not multi_label:  # One sigmoid, for the second class.
            return self.linear.then(np.array([[0.0, 1.0]]))
        is_same = (
            self.ending is activations.linear or (self.ending is activations.sigmoid) == multi_label
        )
        return self.linear if outputs == count and is_same else None


def cut_head(model: keras.Model) -> tuple[Tensor, OwnHead | None]:
    """What the last linear layer reads, and that layer; or else the model's output.

    Nothing is lost if that layer was an embedding: a linear head can learn whatever it did.
    """
    ending = activations.linear
    for layer in reversed(model.layers[1:]):
        activation = getattr(layer, "activation", activations.linear)
        activation = activations.softmax if isinstance(layer, layers.Softmax) else activation
        ending = ending if activation is activations.linear else activation
        is_pointwise = type(layer) is layers.Conv2D and tuple(layer.input.shape[1:3]) == (1, 1)
        is_dense = isinstance(layer, layers.Dense) and len(layer.input.shape) == 2
        if activation in ENDINGS and (is_dense or (is_pointwise and layer.kernel_size == (1, 1))):
            kernel = ops.convert_to_numpy(layer.kernel).reshape(layer.kernel.shape[-2:])
            bias = ops.convert_to_numpy(layer.bias) if layer.use_bias else 0 * kernel[0]
            return layer.input, OwnHead(Linear(kernel, bias), ending)
        if activation not in ENDINGS or not isinstance(layer, SHAPING | layers.Activation):
            break
    return model.outputs[0], None
