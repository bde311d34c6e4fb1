"""The LiteRT export: one image of a fixed size in, with early exit inside the model."""

from pathlib import Path

import tensorflow as tf

from keras_onn.files import write_json
from keras_onn.inference.engine import to_litert
from keras_onn.inference.looking import fixed_input, input_size
from keras_onn.layers.resampling import Tensor, resample
from keras_onn.models import ONN
from keras_onn.runs import Classifier
from keras_onn.serving.graph import call_whole


def write_litert(model: Classifier, folder: Path) -> None:
    def serve(image: Tensor) -> tuple[Tensor, Tensor]:
        return call_whole(model, image) if fixed_input(model) else _look(model, image)

    try:
        content = to_litert(serve, tf.TensorSpec((1, *input_size(model), 3), "uint8", "image"))
    except Exception as error:  # The converter's error types are not public.
        raise ValueError(f"LiteRT cannot convert this model: {str(error)[-300:]}") from error
    (folder / "model.tflite").write_bytes(content)
    write_json(folder / "labels.json", list(model.class_names))


def _look(model: ONN, image: Tensor) -> tuple[Tensor, Tensor]:
    """One pass a turn, since LiteRT's fast kernels need every shape to be fixed."""
    boxes, size = tf.constant(model.boxes), model.geometry.crop_size
    is_stop = tf.constant([float(n + 1 in model.stops()) for n in range(model.passes)])
    image = tf.cast(image, "float32")

    def next_pass(*state: Tensor) -> tuple:
        done, sure, order, features, seen, probabilities = state
        view = tf.gather(order, done)
        crop = resample(image, size, tf.unstack(tf.gather(boxes, view)))
        vector, maps = model.backbone.read(crop)
        order = tf.where(done == 0, model.gaze.order(maps)[0], order)
        this = tf.one_hot(view, model.passes)[None]
        features, seen = features + this[..., None] * tf.cast(vector, "float32"), seen + this
        probabilities, is_sure = model.step(features, seen)
        sure = is_sure[0] & (tf.gather(is_stop, done) > 0)
        return done + 1, sure, order, features, seen, probabilities

    state = (
        tf.constant(0),
        tf.constant(False),
        tf.fill([model.passes], model.gaze.first()),
        tf.zeros([1, model.passes, model.backbone.width]),
        tf.zeros([1, model.passes]),
        tf.zeros([1, model.num_classes]),
    )
    done, *_, probabilities = tf.while_loop(
        lambda done, sure, *_: (done < model.passes) & ~sure, next_pass, state
    )
    return probabilities, done[None]
