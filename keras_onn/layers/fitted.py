from typing import Any

import keras


def fitted_weight(layer: keras.Layer, name: str, value: Any, *shape: int) -> keras.Variable:
    """A weight that `train` solves for, and that gradients leave alone."""
    return layer.add_weight(shape, keras.initializers.Constant(value), trainable=False, name=name)
