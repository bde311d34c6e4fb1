"""Answering for a batch of decoded photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_onn.data.views import cut_view, fit_input
from keras_onn.inference.engine import open_engine
from keras_onn.layers.gaze import NEVER
from keras_onn.models import ONN
from keras_onn.runs import Classifier


class Answers(NamedTuple):
    probabilities: np.ndarray
    passes: np.ndarray


def fixed_input(model: Classifier) -> tuple[int, int, int] | None:
    """The input shape of a model that must be called whole; `None` if it can go view by view."""
    if isinstance(model, ONN):
        return (*model.geometry.base_size, 3) if model.is_stacked else None
    return model.image_shape


def input_size(model: Classifier) -> tuple[int, int]:
    """The size beyond which an image holds nothing that the model can see."""
    return (fixed_input(model) or model.geometry.base_size)[:2]


def useful_stops(model: ONN) -> list[int]:
    """The stops that can end a search, and the first, which decides the order.

    Views between two stops go through the backbone as one batch.
    """
    first, *later = model.stops()
    with tf.init_scope():  # An export asks while it traces.
        may_end = np.asarray(model.gaze.thresholds).min(axis=1) < NEVER
    return [first, *(n for n in later if may_end[n - 1] or n == model.passes)]


class WholeLook:
    """Calls a model that has no separate views."""

    def __init__(self, model: Classifier, shape: tuple[int, int, int]) -> None:
        self.shape = shape
        self.passes = model.passes
        spec = tf.TensorSpec((None, *shape), "float32")
        self._call = tf.function(lambda x: model(x), autograph=False).get_concrete_function(spec)

    def pixels(self, image: Image.Image) -> np.ndarray:
        return fit_input(image, self.shape)

    def __call__(self, images: Sequence[Image.Image], passes: int | None = None) -> Answers:
        return self.answer(np.stack([self.pixels(image) for image in images]))

    def answer(self, pixels: np.ndarray) -> Answers:
        probabilities = self._call(tf.constant(pixels, "float32")).numpy()
        return Answers(probabilities, np.full(len(pixels), self.passes))


class ZoomLook:
    """Reads each photo's views in the model's order, until the model is sure of that photo."""

    def __init__(self, model: ONN, engine: str = "auto") -> None:
        self.model = model
        self.engine = open_engine(model.backbone, engine)
        self._first = int(model.gaze.first())
        views, width = model.passes, model.backbone.width
        self._step = tf.function(model.step, autograph=False).get_concrete_function(
            tf.TensorSpec((None, views, width)), tf.TensorSpec((None, views))
        )
        self._order = tf.function(model.gaze.order, autograph=False).get_concrete_function(
            tf.TensorSpec((None, *model.backbone.map_shape))
        )

    def __call__(self, images: Sequence[Image.Image], passes: int | None = None) -> Answers:
        stops = self.model.stops(passes) if passes else useful_stops(self.model)
        return self.steps(images, stops)[0][-1]

    def steps(
        self, images: Sequence[Image.Image], stops: Sequence[int], stop_early: bool = True
    ) -> tuple[list[Answers], np.ndarray]:
        """The answers after each stop that some photo reached, and each photo's order of views."""
        model, count = self.model, len(images)
        features = np.zeros((count, model.passes, model.backbone.width), "float32")
        seen = np.zeros((count, model.passes), "float32")

        def read(rows: np.ndarray, views: np.ndarray) -> np.ndarray:
            size = model.geometry.crop_size
            pairs = zip(rows, views, strict=True)
            crops = [cut_view(images[row], size, model.boxes[view]) for row, view in pairs]
            features[rows, views], maps = self.engine(crops)
            seen[rows, views] = 1
            return maps

        active, done = np.arange(count), 1
        order = self._order(tf.constant(read(active, np.full(count, self._first)))).numpy()
        probabilities = np.zeros((count, model.num_classes), "float32")
        history = []
        for stop in stops:
            if stop > done:
                read(active.repeat(stop - done), order[active, done:stop].ravel())
            probabilities[active], sure = self._step(
                *map(tf.constant, (features[active], seen[active]))
            )
            history.append(Answers(probabilities.copy(), seen.sum(axis=1).astype(int)))
            active, done = active[~(sure.numpy() & stop_early)], stop
            if not len(active):
                break
        return history, order
