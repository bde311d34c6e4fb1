"""Answers from a model that is called whole: BRP, or a stacked `ONN`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_onn.data.views import fit_input
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.looks.answers import Answers, Evidence
from keras_onn.inference.looks.squashing import SquashingLook, mean_view
from keras_onn.layers.verdict import Judged, judged
from keras_onn.models import ONN
from keras_onn.models.classes import place_of_normal
from keras_onn.runs import Classifier


def judge_whole(model: Classifier, images: Any) -> Judged:
    """The answers of a model with a `fixed_input`."""
    evidence = () if model.verdict is None else (model.describe(images),)
    normal = place_of_normal(model.normal, model.class_names, model.multi_label)
    return judged(model.verdict, normal, model(images), *evidence)


class WholeLook(SquashingLook):
    """Calls a model that has no separate views."""

    def __init__(self, model: Classifier, shape: tuple[int, int, int]) -> None:
        super().__init__(model)
        self.shape = shape
        spec = (None, *shape), "float32"
        self._call = in_numpy(compiled(lambda x: tuple(judge_whole(model, x)), model, spec))

    def pixels(self, image: Image.Image) -> np.ndarray:
        return fit_input(image, self.shape)

    def __call__(self, images: Sequence[Image.Image], passes: int | None = None) -> Answers:
        return self.answer(np.stack([self.pixels(image) for image in images]))

    def answer(self, pixels: np.ndarray) -> Answers:
        probabilities, *rest = self._call(pixels.astype("float32"))
        return Answers(probabilities, np.full(len(pixels), self.model.passes), *rest)

    def describe(self, images: Sequence[Image.Image]) -> list[tuple[np.ndarray, ...]]:
        """What the verdict sees of each image."""
        pixels = np.stack([self.pixels(image) for image in images])
        return list(zip(in_numpy(self.model.describe)(pixels)))

    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        """BRP's codes, or the mean of a stacked model's passes."""
        return self._embed(np.stack([self.pixels(image) for image in images]).astype("float32"))

    @functools.cached_property
    def _embed(self) -> Callable[[np.ndarray], np.ndarray]:
        model, spec = self.model, ((None, *self.shape), "float32")
        if not isinstance(model, ONN):
            return in_numpy(compiled(lambda x: model.encode(x), model, spec))
        passes = keras.Model(model.input, model.unifier.input)
        return in_numpy(compiled(lambda x: mean_view(passes(x)), model, spec))

    def evidence(self, images: Sequence[Image.Image], passes: int | None = None) -> list[Evidence]:
        raise ValueError("This needs a model that reads views or tiles: not BRP, nor stacked.")
