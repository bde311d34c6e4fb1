"""The SavedModel: encoded images or pixels in, probabilities and labels out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_onn.geometry import Size
from keras_onn.inference.looks import fixed_input, input_size
from keras_onn.inference.scanning import HEADROOM
from keras_onn.layers.resampling import Tensor, shrink
from keras_onn.models import Committee, ScanClassifier
from keras_onn.runs import Classifier
from keras_onn.serving.decoding import Decoded, decode
from keras_onn.serving.graph import (
    Outputs,
    ViewGraph,
    call_whole,
    is_squashed,
    named,
    one_photo,
    photo_specs,
    usual_size,
)
from keras_onn.serving.outputs import unread
from keras_onn.serving.warmup import write_warmup

Open = Callable[[Tensor], Decoded]
Answer = Callable[[Open, Tensor], tuple[Outputs, Tensor]]
UNLIMITED = 2**20  # A side that no JPEG has, so that none is decoded at a reduced size.


def write_saved_model(model: Classifier, folder: Path) -> None:
    if is_squashed(model):
        answer = partial(_squash, model, None if fixed_input(model) else ViewGraph(model))
    else:
        answer = partial(_in_turn, model, one_photo(model))
    least = _decoding_size(model)
    value_range = model.value_range and tuple(model.value_range)

    def serve_bytes(image_bytes: Tensor) -> dict[str, Tensor]:
        return _serve(
            model,
            answer,
            lambda n: decode(image_bytes[n], least, value_range),
            tf.size(image_bytes),
        )

    def serve_pixels(images: Tensor) -> dict[str, Tensor]:
        count, sides = tf.shape(images)[0], tf.shape(images)[1:3]
        return _serve(model, answer, lambda n: (images[n], tf.constant(""), sides), count)

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default", serve_bytes, [tf.TensorSpec([None], "string", "image_bytes")]
    )
    archive.add_endpoint(
        "serve_pixels", serve_pixels, [tf.TensorSpec([None, None, None, 3], "uint8", "images")]
    )
    archive.write_out(str(folder), verbose=False)
    write_warmup(folder, usual_size(model))


def _decoding_size(model: Classifier) -> Size:
    """The least at which to decode a JPEG, whichever way up it is."""
    if isinstance(model, Committee):
        heights, widths = zip(*map(_decoding_size, model.members), strict=True)
        return max(heights), max(widths)
    if isinstance(model, ScanClassifier):
        side = int(HEADROOM * max(model.frame)) if model.frame else UNLIMITED
        return side, side
    return input_size(model)


def _in_turn(
    model: Classifier, photo: Callable[..., Outputs], open_image: Open, count: Tensor
) -> tuple[Outputs, Tensor]:
    def answer(n: Tensor) -> tuple[Outputs, Tensor]:
        image, error, size = open_image(n)
        return photo(image, size), error

    signature = photo_specs(model), tf.TensorSpec([], "string")
    # Each holds a photo at full size.
    return tf.map_fn(answer, tf.range(count), parallel_iterations=2, fn_output_signature=signature)


def _squash(
    model: Classifier, graph: ViewGraph | None, open_image: Open, count: Tensor
) -> tuple[Outputs, Tensor]:
    def keep(n: Tensor, *arrays: tf.TensorArray) -> tuple:
        image, error, size = open_image(n)
        image = tf.ensure_shape(image, (None, None, 3))
        small = tf.cast(tf.round(shrink(image[None], input_size(model))[0]), "uint8")
        return n + 1, *(a.write(n, x) for a, x in zip(arrays, (small, error, size), strict=True))

    _, images, errors, sizes = tf.while_loop(
        lambda n, *_: n < count,
        keep,
        (
            tf.constant(0),
            tf.TensorArray("uint8", count, infer_shape=False, element_shape=(None, None, 3)),
            tf.TensorArray("string", count, element_shape=()),
            tf.TensorArray("int32", count, element_shape=(2,)),
        ),
        parallel_iterations=2,  # Each holds a photo at full size.
    )
    if graph is None:
        return call_whole(model, images.read, count), errors.stack()
    answers, passes, box = graph.look(graph.in_batches(images.read), count)
    spec = tf.TensorSpec([4], "int32")
    boxes = tf.map_fn(lambda n: box(n, sizes.read(n)), tf.range(count), fn_output_signature=spec)
    return Outputs.of(answers, passes, boxes), errors.stack()


def _serve(model: Classifier, answer: Answer, open_image: Open, count: Tensor) -> dict[str, Tensor]:
    outputs, errors = answer(open_image, count)
    is_read, blank = tf.equal(errors, ""), unread(model)
    return {
        name: tf.where(is_read[:, None] if np.ndim(blank[name]) else is_read, value, blank[name])
        for name, value in named(model, outputs).items()
    } | {"error": errors}
