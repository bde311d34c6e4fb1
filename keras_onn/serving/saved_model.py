"""The SavedModel: encoded images or pixels in, probabilities and labels out."""

from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from keras_onn.inference.looking import input_size
from keras_onn.layers.resampling import Tensor, shrink
from keras_onn.runs import Classifier
from keras_onn.serving.decoding import decode
from keras_onn.serving.graph import look
from keras_onn.serving.warmup import write_warmup


def write_saved_model(model: Classifier, folder: Path) -> None:
    size = input_size(model)

    def serve_bytes(image_bytes: Tensor) -> dict[str, Tensor]:
        return _serve(model, lambda n: decode(image_bytes[n], size), tf.size(image_bytes))

    def serve_pixels(images: Tensor) -> dict[str, Tensor]:
        return _serve(model, lambda n: (images[n], tf.constant("")), tf.shape(images)[0])

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default", serve_bytes, [tf.TensorSpec([None], "string", "image_bytes")]
    )
    archive.add_endpoint(
        "serve_pixels", serve_pixels, [tf.TensorSpec([None, None, None, 3], "uint8", "images")]
    )
    archive.write_out(str(folder), verbose=False)
    write_warmup(folder, size)


def _serve(
    model: Classifier, open_image: Callable[[Tensor], tuple[Tensor, Tensor]], count: Tensor
) -> dict[str, Tensor]:
    def keep(n: Tensor, images: tf.TensorArray, errors: tf.TensorArray) -> tuple:
        image, error = open_image(n)
        image = tf.ensure_shape(image, (None, None, 3))
        small = tf.cast(tf.round(shrink(image[None], input_size(model))[0]), "uint8")
        return n + 1, images.write(n, small), errors.write(n, error)

    _, images, errors = tf.while_loop(
        lambda n, *_: n < count,
        keep,
        (
            tf.constant(0),
            tf.TensorArray("uint8", count, infer_shape=False, element_shape=(None, None, 3)),
            tf.TensorArray("string", count, element_shape=()),
        ),
        parallel_iterations=2,  # Each holds a photo at full size.
    )
    probabilities, passes = look(model, images.read, count)

    errors = errors.stack()
    is_read = tf.equal(errors, "")
    names = tf.constant(list(model.class_names))
    if model.multi_label:
        chosen = tf.ragged.boolean_mask(tf.tile(names[None], [count, 1]), probabilities >= 0.5)
        labels = tf.strings.reduce_join(chosen, axis=1, separator=";")
    else:
        labels = tf.gather(names, tf.argmax(probabilities, axis=1))
    return {
        "probabilities": tf.where(is_read[:, None], tf.cast(probabilities, "float32"), 0.0),
        "label": tf.where(is_read, labels, ""),
        "passes": tf.where(is_read, passes, 0),
        "error": errors,
    }
