"""The LiteRT export: one image in, with early exit or the whole scan inside the model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from keras_onn.files import write_json
from keras_onn.inference.engine import to_litert
from keras_onn.inference.looks import input_size
from keras_onn.layers.read_tiles import ReadTiles
from keras_onn.layers.resampling import Tensor
from keras_onn.runs import Classifier
from keras_onn.serving.graph import Outputs, is_squashed, one_photo, squasher, usual_size


def write_litert(model: Classifier, folder: Path) -> None:
    is_fixed, answer = is_squashed(model), _answer(model)

    def serve(image: Tensor) -> tuple[Tensor, ...]:
        with nudged(model):
            probabilities, passes, box, score, unfamiliar = answer(image)
        # Outputs have no names here, so each has a type of its own.
        scores = [tf.cast(score, "float64")] * (model.normal is not None)
        return probabilities, passes, tf.cast(box, "int64"), unfamiliar, *scores

    size = input_size(model) if is_fixed else (None, None)
    try:
        content = to_litert(serve, tf.TensorSpec((1, *size, 3), "uint8", "image"))
    except Exception as error:  # The converter's error types are not public.
        cause = str(error).strip().splitlines()[0][-300:]
        raise ValueError(f"LiteRT cannot convert this model: {cause}") from error
    if not is_fixed:  # Until a caller resizes it, the input would be one pixel.
        parsed: Any = flatbuffer_utils.read_model_from_bytearray(content)
        graph = parsed.subgraphs[0]
        graph.tensors[graph.inputs[0]].shape = [1, *usual_size(model), 3]
        content = bytes(flatbuffer_utils.convert_object_to_bytearray(parsed))
    (folder / "model.tflite").write_bytes(content)
    if model.value_range:  # The model takes 8 bits, so whoever decodes needs this.
        write_json(folder / "value_range.json", list(model.value_range))
    write_json(folder / "labels.json", list(model.class_names))


def nudged(model: Classifier) -> keras.StatelessScope:
    """A scope in which no factor of the verdict is 0, as the head's is with good parts alone.

    The converter folds 0 times a tensor of unknown size to an empty one, which gives garbage.
    """
    factors = [model.verdict.fusion] if model.verdict else []
    if novelty := getattr(model, "novelty", None):
        factors.append(novelty.factor)
    with tf.init_scope():
        values = [np.where(each.numpy() == 0, 1e-20, each.numpy()) for each in factors]
    return keras.StatelessScope(list(zip(factors, values, strict=True)))


def _answer(model: Classifier) -> Callable[[Tensor], Outputs]:
    """For a batch of one."""
    if is_squashed(model):
        squash = squasher(model)
        return lambda image: squash(image[0], input_size(model))
    photo = one_photo(model, _one_by_one)
    return lambda image: Outputs(*(x[None] for x in photo(image[0], tf.shape(image)[1:3])))


def _one_by_one(reader: ReadTiles, level: Tensor, tiles: Tensor) -> Tensor:
    """LiteRT's fast kernels need the network's shapes to be fixed."""
    (rows, columns), count = reader.axes(tf.shape(level)[1:3]), tf.size(tiles)

    def next_tile(turn: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        cells = reader.read(level, rows, columns, tf.reshape(tf.gather(tiles, turn), [1]))
        return turn + 1, keras.ops.slice_update(maps, tf.stack([turn, 0, 0, 0]), cells)

    maps = tf.zeros([count, *reader.network.output_shape[1:]])
    return tf.while_loop(lambda turn, _: turn < count, next_tile, (0, maps))[1]
