"""A TensorFlow function as an ONNX model, by tf2onnx, with mends for loops and integers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tfonnx

from keras_onn.layers.resampling import Tensor

CONVERTED_OPSET = 18  # The converter's newest.
OPSET, IR_VERSION = 20, 9  # The first to join strings. It leaves our other operators as they were.


def to_onnx(
    function: Callable[[Tensor], dict[str, Tensor]], spec: tf.TensorSpec, model: keras.Model
) -> onnx.ModelProto:
    """`function` reads the weights of `model`. Its outputs keep their keys as names."""
    with _Constants(model), _inlining():
        traced = tf.function(function, autograph=False).get_concrete_function(spec)
    inputs = {traced.inputs[0].name: spec.name}
    outputs = {tensor.name: name for name, tensor in traced.structured_outputs.items()}
    mends = {
        "Erfc": _erfc,
        "FloorDiv": _floor_divide,
        "FloorMod": _floor_modulo,
        "StringJoin": _join,
        "ResizeArea": _resize,
    }
    graph = tfonnx.process_tf_graph(
        traced.graph,
        opset=CONVERTED_OPSET,
        custom_op_handlers={name: (mend, []) for name, mend in mends.items()},
        input_names=list(inputs),
        output_names=list(outputs),
        tensors_to_rename=inputs | outputs,
    )
    # Its other optimisers triple the time of an export, and a runtime does their work anyway.
    tidy = {"remove_identity": optimizer.IdentityOptimizer}
    proto = optimizer.optimize_graph(graph, False, tidy).make_model("")
    proto.ir_version = IR_VERSION
    proto.ClearField("opset_import")
    proto.opset_import.add(version=OPSET)
    return proto


def resized(images: Tensor, size: Tensor) -> Tensor:
    """Images at `size`, in float32. ONNX has Pillow's filter, and it is faster than ours."""
    return tf.raw_ops.ResizeArea(images=images, size=size)  # A stand-in: see `_resize`.


class _Constants(keras.StatelessScope):
    """Makes each weight a constant in the loop that reads it.

    Freezing a traced graph would pass them from turn to turn, and a runtime could not prepare them.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self._values = {id(weight): weight.numpy() for weight in model.variables}

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        return tf.constant(self._values[id(variable)])


@contextmanager
def _inlining() -> Iterator[None]:
    """Traces through inner `tf.function`s: the converter takes no calls."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's GELU needs it, and ONNX has only its complement."""
    erf = graph.make_node("Erf", node.input).output[0]
    one = graph.make_const(f"{node.name}/one", np.ones((), "float32")).output[0]
    node.type = "Sub"
    graph.replace_inputs(node, [one, erf])


def _floor_divide(graph: Any, node: Any, *_: Any) -> None:
    """The converter's own rounds towards zero, which is wrong below it."""
    _check_integers(graph, node)
    rest = graph.make_node("Mod", node.input).output[0]
    whole = graph.make_node("Sub", [node.input[0], rest]).output[0]
    node.type = "Div"
    graph.replace_inputs(node, [whole, node.input[1]])


def _floor_modulo(graph: Any, node: Any, *_: Any) -> None:
    _check_integers(graph, node)
    node.type = "Mod"


def _check_integers(graph: Any, node: Any) -> None:
    if onnx.helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0])).kind not in "iu":
        raise ValueError(f"{node.type} of fractions is not supported, in {node.name}")


def _resize(graph: Any, node: Any, *_: Any) -> None:
    """Takes the place of an op that nothing but `resized` uses."""
    size = graph.make_node("Cast", node.input[1:], {"to": onnx.TensorProto.INT64}).output[0]
    planes = graph.make_node("Transpose", node.input[:1], {"perm": [0, 3, 1, 2]}).output[0]
    rest = graph.make_node("Shape", [planes], {"end": 2}).output[0]
    size = graph.make_node("Concat", [rest, size], {"axis": 0}).output[0]
    four = graph.make_const(f"{node.name}/rank", np.array([4], "int64")).output[0]
    size = graph.make_node("Reshape", [size, four]).output[0]  # A runtime must see its length.
    options = {"mode": "linear", "antialias": 1}
    planes = graph.make_node("Resize", [planes, "", "", size], options).output[0]
    pixels = graph.make_node("Transpose", [planes], {"perm": [0, 2, 3, 1]}).output[0]
    node.type = "Cast"
    node.attr.clear()
    node.set_attr("to", onnx.TensorProto.FLOAT)
    graph.replace_inputs(node, [pixels])


def _join(graph: Any, node: Any, *_: Any) -> None:
    node.type = "StringConcat"
    node.attr.clear()
