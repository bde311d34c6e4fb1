"""The LiteRT export: one image in, with early exit or the whole scan inside the model."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from keras_onn.files import write_json
from keras_onn.inference.engine import to_litert
from keras_onn.inference.looks import input_size
from keras_onn.layers.resampling import Tensor, shrink
from keras_onn.models import ScanClassifier
from keras_onn.runs import Classifier
from keras_onn.serving.graph import Outputs, scan_outputs, squasher
from keras_onn.tiling import assemble


def write_litert(model: Classifier, folder: Path) -> None:
    is_scan, answer = isinstance(model, ScanClassifier), _answer(model)
    # The converter folds 0 times a tensor of unknown size to an empty one, and the answer is then
    # garbage. A verdict has such factors, as for the head of a run on good parts alone.
    factors = [model.verdict.fusion] if model.verdict else []
    factors += [model.novelty.factor] if is_scan and model.novelty else []
    nudged = [(each, np.where(each.numpy() == 0, 1e-20, each.numpy())) for each in factors]

    def serve(image: Tensor) -> tuple[Tensor, ...]:
        with keras.StatelessScope(nudged):
            probabilities, passes, box, score, unfamiliar = answer(image)
        # Outputs have no names here, so each has a type of its own.
        scores = [tf.cast(score, "float64")] * (model.normal is not None)
        return probabilities, passes, tf.cast(box, "int64"), unfamiliar, *scores

    size = (None, None) if is_scan else input_size(model)
    try:
        content = to_litert(serve, tf.TensorSpec((1, *size, 3), "uint8", "image"))
    except Exception as error:  # The converter's error types are not public.
        cause = str(error).strip().splitlines()[0][-300:]
        raise ValueError(f"LiteRT cannot convert this model: {cause}") from error
    if is_scan:  # Until a caller resizes it, the input would be one pixel.
        parsed = flatbuffer_utils.read_model_from_bytearray(content)
        graph = parsed.subgraphs[0]
        graph.tensors[graph.inputs[0]].shape = [1, *(model.frame or model.reader.tiling.crop), 3]
        content = flatbuffer_utils.convert_object_to_bytearray(parsed)
    (folder / "model.tflite").write_bytes(content)
    if model.value_range:  # The model takes 8 bits, so whoever decodes needs this.
        write_json(folder / "value_range.json", list(model.value_range))
    write_json(folder / "labels.json", list(model.class_names))


def _answer(model: Classifier) -> Callable[[Tensor], Outputs]:
    if isinstance(model, ScanClassifier):
        return lambda image: Outputs(*(output[None] for output in _scan(model, image)))
    squash = squasher(model)
    return lambda image: squash(image[0], input_size(model))


def _scan(model: ScanClassifier, image: Tensor) -> Outputs:
    """One tile a turn, since LiteRT's fast kernels need the network's shapes to be fixed."""
    reader = model.reader
    level = reader.level(image)
    pixels = shrink(image, level)
    rows, columns = (reader.tiling.axis(level[n], n, reader.stride, keras.ops) for n in (0, 1))
    count = tf.size(rows.starts) * tf.size(columns.starts)
    _, height, width, channels = reader.network.output_shape

    def next_tile(tile: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        cells = reader.read(pixels, rows, columns, tf.reshape(tile, [1]))
        return tile + 1, keras.ops.slice_update(maps, tf.stack([tile, 0, 0, 0]), cells)

    maps = tf.zeros([count, height, width, channels])
    _, maps = tf.while_loop(lambda tile, _: tile < count, next_tile, (0, maps))
    cells = assemble(maps, rows, columns, keras.ops)
    return scan_outputs(model, cells, level, tf.shape(image)[1:3])
