"""Prediction as TensorFlow graphs: the twin of `inference.looking`, on the same model methods."""

from collections.abc import Callable

import tensorflow as tf

from keras_onn.inference.looking import fixed_input, input_size, useful_stops
from keras_onn.layers.resampling import Tensor, resample
from keras_onn.models import ONN
from keras_onn.runs import Classifier

LUMA = [[0.299], [0.587], [0.114]]  # Pillow's conversion to grey
CROPS_AT_ONCE = 16


def call_whole(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    """Probabilities and passes of a model without separate views, for RGB of `input_size`."""
    images = tf.cast(images, "float32")
    if not isinstance(model, ONN) and model.image_shape[2] == 1:
        images = tf.round(tf.tensordot(images, LUMA, 1))
    return model(images), tf.fill(tf.shape(images)[:1], model.passes)


def look(
    model: Classifier, image_at: Callable[[Tensor], Tensor], count: Tensor
) -> tuple[Tensor, Tensor]:
    """Probabilities and passes for `count` RGB images, each no larger than `input_size`."""
    if fixed_input(model):
        size = input_size(model)
        spec = tf.TensorSpec((*size, 3))
        fit = lambda n: tf.ensure_shape(resample(image_at(n)[None], size)[0], spec.shape)  # noqa: E731
        return call_whole(model, tf.map_fn(fit, tf.range(count), fn_output_signature=spec))

    stops = tf.constant([0, *useful_stops(model)])

    def next_stop(*state: Tensor) -> tuple:
        stage, active, order, features, seen, probabilities = state
        views = tf.gather(order, active)[:, stops[stage] : stops[stage + 1]]
        rows = tf.repeat(active, tf.shape(views)[1])
        pairs = tf.stack([rows, tf.reshape(views, [-1])], axis=1)
        vectors, orders = _read(model, image_at, pairs)
        if model.stops_early:  # The first stop is one pass, and its map decides the order.
            order = tf.cond(stage == 0, lambda: orders, lambda: order)
        features = tf.tensor_scatter_nd_update(features, pairs, vectors)
        seen = tf.tensor_scatter_nd_update(seen, pairs, tf.ones_like(rows, "float32"))
        answers, sure = model.step(tf.gather(features, active), tf.gather(seen, active))
        probabilities = tf.tensor_scatter_nd_update(probabilities, active[:, None], answers)
        return stage + 1, tf.boolean_mask(active, ~sure), order, features, seen, probabilities

    views = tf.roll(tf.range(model.passes), -model.gaze.first(), axis=0)
    state = (
        tf.constant(0),
        tf.range(count),
        tf.tile(views[None], [count, 1]),
        tf.zeros([count, model.passes, model.backbone.width]),
        tf.zeros([count, model.passes]),
        tf.zeros([count, model.num_classes]),
    )
    *_, seen, probabilities = tf.while_loop(
        lambda stage, active, *_: (stage + 1 < tf.size(stops)) & (tf.size(active) > 0),
        next_stop,
        state,
    )
    return probabilities, tf.cast(tf.reduce_sum(seen, axis=1), "int32")


def _read(model: ONN, image_at: Callable[[Tensor], Tensor], pairs: Tensor) -> tuple[Tensor, Tensor]:
    """For `(image, view)` pairs: the vectors, and the order that each one's map would give."""
    boxes, size = tf.constant(model.boxes), model.geometry.crop_size
    spec = tf.TensorSpec((*size, 3))

    def cut(pair: Tensor) -> Tensor:
        crop = resample(image_at(pair[0])[None], size, tf.unstack(boxes[pair[1]]))
        return tf.ensure_shape(crop[0], spec.shape)

    def next_part(start: Tensor, vectors: Tensor, orders: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        crops = tf.map_fn(cut, pairs[start : start + CROPS_AT_ONCE], fn_output_signature=spec)
        more, maps = model.backbone.read(crops)
        vectors = tf.concat([vectors, tf.cast(more, "float32")], axis=0)
        return start + CROPS_AT_ONCE, vectors, tf.concat([orders, model.gaze.order(maps)], axis=0)

    widths = (model.backbone.width, model.passes)
    _, vectors, orders = tf.while_loop(
        lambda start, *_: start < tf.shape(pairs)[0],
        next_part,
        (tf.constant(0), tf.zeros([0, widths[0]]), tf.zeros([0, widths[1]], "int32")),
        shape_invariants=(tf.TensorShape([]), *(tf.TensorShape([None, n]) for n in widths)),
        parallel_iterations=1,
    )
    return vectors, orders
