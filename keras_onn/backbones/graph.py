"""Walking and rewiring the graphs of Keras models."""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_onn.layers.resampling import Tensor


def rewire(
    model: keras.Model,
    call: Callable[[Any, Tensor], Tensor | None] = lambda layer, x: None,
    preprocess: Callable[[Tensor], Tensor] = lambda pixels: pixels,
    watch: Callable[[Any, Tensor], None] = lambda layer, output: None,
) -> keras.Model:
    """A copy of `model` after `preprocess`, with its nested models opened.

    `call(layer, x)`, if not None, stands for `layer(x)`. `watch` sees each new layer's output.
    """
    inputs = keras.Input(model.input_shape[1:])
    names: set[str] = set()
    outputs: list[Tensor] = []

    def visit(layer: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        x = start if x is inputs else x
        if isinstance(layer, keras.Sequential):
            for inner in layer.layers:
                x = visit(inner, x)
            return x
        if isinstance(layer, keras.Function) and len(layer.inputs) == len(layer.outputs) == 1:
            walk(layer, x)
            return outputs[-1]
        if (result := call(layer, x)) is None:
            # A layer that sat in two graphs would answer `.input` and `.output` for the first.
            copy = copied(layer, name=layer.name + f"_{len(outputs)}" * (layer.name in names))
            result = copy(x, *args, **kwargs)
            if copy is not layer:
                copy.set_weights(layer.get_weights())
        names.add(layer.name)
        outputs.append(result)
        watch(layer, result)
        return result

    def walk(graph: keras.Model, x: Tensor) -> keras.Model:
        given = keras.tree.map_structure(lambda _: x, graph.input)
        return keras.models.clone_model(graph, given, lambda layer: layer, call_function=visit)

    start = preprocess(inputs)
    return walk(model, inputs)


def leaves(model: keras.Model) -> Iterator[keras.Layer]:
    """A model's layers from input to output, with nested models opened."""
    for layer in model.layers:
        yield from leaves(layer) if hasattr(layer, "inputs") else [layer]


def altered(layer: keras.Layer, **changes: Any) -> keras.Layer:
    """A new layer, without weights, that differs from `layer` by `changes` to its config."""
    return type(layer).from_config(layer.get_config() | changes)


def copied(layer: Any, **changes: Any) -> Any:
    """A new layer like `layer`. Plain ops and lambdas, which hold no state, serve again."""
    stateless = not isinstance(layer, keras.Layer) or isinstance(layer, keras.layers.Lambda)
    return layer if stateless else altered(layer, **changes)
