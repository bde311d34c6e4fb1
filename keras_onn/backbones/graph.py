"""Walking and rewiring the graphs of Keras models."""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_onn.layers.resampling import Tensor


def rewire(
    model: keras.Model,
    call: Callable[[Any, Tensor], Tensor | None] = lambda layer, x: None,
    preprocess: Callable[[Tensor], Tensor] = lambda pixels: pixels,
) -> keras.Model:
    """A copy of `model` after `preprocess`, with `call(layer, x)`, if not None, for `layer(x)`."""
    inputs = keras.Input(model.input_shape[1:])

    def visit(layer: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        x = start if x is inputs else x
        if isinstance(layer, keras.Sequential):
            for inner in layer.layers:
                x = visit(inner, x)
            return x
        if (result := call(layer, x)) is not None:
            return result
        # A layer that sat in two graphs would answer `.input` and `.output` for the first.
        copy = copied(layer)
        result = copy(x, *args, **kwargs)
        if copy is not layer:
            copy.set_weights(layer.get_weights())
        return result

    start = preprocess(inputs)
    return keras.models.clone_model(model, inputs, lambda layer: layer, call_function=visit)


def leaves(model: keras.Model) -> Iterator[keras.Layer]:
    """A model's layers from input to output, with nested models opened."""
    for layer in model.layers:
        yield from leaves(layer) if isinstance(layer, keras.Model) else [layer]


def altered(layer: keras.Layer, **changes: Any) -> keras.Layer:
    """A new layer, without weights, that differs from `layer` by `changes` to its config."""
    return type(layer).from_config(layer.get_config() | changes)


def copied(layer: Any) -> Any:
    """A new layer like `layer`. Plain ops and lambdas, which hold no state, serve again."""
    stateless = not isinstance(layer, keras.Layer) or isinstance(layer, keras.layers.Lambda)
    return layer if stateless else altered(layer)
