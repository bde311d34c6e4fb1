"""Walking and rewiring the graphs of Keras models."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras

from keras_onn.layers.resampling import Tensor

INPUT = ""  # The name of the step before all layers.


class Step(NamedTuple):
    """One call of a layer or an op, under a name that no other step has."""

    name: str
    layer: Any
    inputs: list[Tensor]
    output: Any

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(getattr(self.output, "shape", ()))


def trace(model: keras.Model) -> tuple[Tensor, list[Step]]:
    """A new input, and the steps that `model`'s own layers take from it. The first is the input."""
    inputs = keras.Input(model.input_shape[1:])
    steps = [Step(INPUT, None, [], inputs)]

    def record(name: str, layer: Any, *args: Any, **kwargs: Any) -> Tensor:
        steps.append(Step(name, layer, keras.tree.flatten([args, kwargs]), layer(*args, **kwargs)))
        return steps[-1].output

    _walk(model, inputs, inputs, record)
    return inputs, steps


def rewire(
    model: keras.Model,
    call: Callable[[Any, Tensor], Tensor | None] = lambda layer, x: None,
    preprocess: Callable[[Tensor], Tensor] = lambda pixels: pixels,
) -> keras.Model:
    """A copy of `model` after `preprocess`, with its nested models opened.

    `call(layer, x)`, if not None, stands for `layer(x)`. A backbone's maps follow their layers.
    """
    copy, outputs = copy_graph(model, call, preprocess)
    if not hasattr(model, "maps"):
        return copy

    def rename(name: str) -> str:
        if outputs[name] is copy.inputs[0]:
            return INPUT
        return keras.Function(copy.inputs[0], outputs[name]).operations[-1].name

    maps = model.maps.moved(rename)
    return type(model)(copy.inputs[0], copy.outputs[0], maps=maps, name=model.name)


def copy_graph(
    model: keras.Model,
    call: Callable[[Any, Tensor], Tensor | None] = lambda layer, x: None,
    preprocess: Callable[[Tensor], Tensor] = lambda pixels: pixels,
) -> tuple[keras.Model, dict[str, Tensor]]:
    """`rewire`'s copy as a plain model, and what stands in it for the output of each step."""
    inputs = keras.Input(model.input_shape[1:])
    outputs = {INPUT: preprocess(inputs)}

    def repeat(name: str, layer: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if (result := call(layer, x)) is None:
            # A layer that sat in two graphs would answer `.input` and `.output` for the first.
            copy = copied(layer, name=name)
            result = copy(x, *args, **kwargs)
            if copy is not layer:
                copy.set_weights(layer.get_weights())
        outputs[name] = result
        return result

    return _walk(model, inputs, outputs[INPUT], repeat), outputs


def _walk(model: keras.Model, inputs: Tensor, start: Tensor, step: Callable) -> keras.Model:
    """The model that `step(name, layer, *arguments)` makes from `start`, in place of each layer."""
    names: set[str] = set()
    outputs: list[Tensor] = []

    def visit(layer: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        x = start if x is inputs else x
        if isinstance(layer, keras.Sequential):
            for inner in layer.layers:
                x = visit(inner, x)
            return x
        if isinstance(layer, keras.Function) and len(layer.inputs) == len(layer.outputs) == 1:
            enter(layer, x)
            return outputs[-1]
        name = layer.name + f"_{len(outputs)}" * (layer.name in names)
        names.add(layer.name)
        outputs.append(step(name, layer, x, *args, **kwargs))
        return outputs[-1]

    def enter(graph: keras.Model, x: Tensor) -> keras.Model:
        if hasattr(graph, "maps"):  # Its clone would be a backbone that has lost them.
            graph = keras.Model(graph.input, graph.output)
        given = keras.tree.map_structure(lambda _: x, graph.input)
        return keras.models.clone_model(graph, given, lambda layer: layer, call_function=visit)

    return enter(model, inputs)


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
