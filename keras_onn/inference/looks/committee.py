"""Answers from a committee: its other members first, and then its lead with their advice."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_onn.data.images import Source, decode_image, image_size
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.looks.answers import Answers, Evidence
from keras_onn.inference.looks.scan import ScanLook
from keras_onn.inference.looks.views import ViewLook
from keras_onn.models import Committee

MemberLook = ScanLook | ViewLook


class CommitteeLook:
    """Decodes a photo once, for the member that needs it largest."""

    batch_size = 1

    def __init__(self, model: Committee, looks: Sequence[MemberLook]) -> None:
        self.model, self._looks = model, looks
        self._lead, *self._advisers = looks
        specs = [(each.output_shape, "float32") for each in model.members[1:]]
        self._advise = in_numpy(compiled(lambda *x: model.advice(list(x)), model.advice, *specs))

    def read(self, source: Source) -> Image.Image:
        sizes = [look.least_size(image_size(source)) for look in self._looks]
        return decode_image(source, tuple(np.max(sizes, axis=0)), self.model.value_range)

    def __call__(self, images: Sequence[Image.Image], passes: int | None = None) -> Answers:
        advice, spent = self._consult(images, passes)
        answers = self._lead(_fitted(self._lead, images), passes, advice)
        return answers._replace(passes=answers.passes + spent)

    def evidence(self, images: Sequence[Image.Image], passes: int | None = None) -> list[Evidence]:
        advice, spent = self._consult(images, passes)
        found = self._lead.evidence(_fitted(self._lead, images), passes, advice)
        return [x._replace(passes=x.passes + n) for x, n in zip(found, spent, strict=True)]

    def describe(self, images: Sequence[Image.Image]) -> list[tuple[np.ndarray, ...]]:
        return self._lead.describe(_fitted(self._lead, images))

    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        return self._lead.embed(_fitted(self._lead, images))

    def _consult(
        self, images: Sequence[Image.Image], passes: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The advice for each image, and the passes that it took."""
        answers = [look(_fitted(look, images), passes) for look in self._advisers]
        advice = self._advise(*(each.probabilities for each in answers))
        return advice, np.sum([each.passes for each in answers], axis=0)


def _fitted(look: MemberLook, images: Sequence[Image.Image]) -> list[Image.Image]:
    return [look.read(image) for image in images]
