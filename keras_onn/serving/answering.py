"""`Predictor` for a server: the exports' outputs, in batches across the threads that ask."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from PIL import Image

from keras_onn.data.images import UnreadableImage, image_size, pixels_in
from keras_onn.files import StrPath
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.gathering import Gathering
from keras_onn.inference.looks import WholeLook
from keras_onn.inference.predictor import Predictor
from keras_onn.inference.regions import strongest_box
from keras_onn.layers.resampling import Tensor
from keras_onn.parallel import CORES, PIXELS_IN_FLIGHT
from keras_onn.runs import Classifier, Run
from keras_onn.serving.outputs import SEPARATOR, has_box, output_names, unread

__all__ = ["Answerer", "Upload"]

Upload = bytes | np.ndarray | UnreadableImage  # Never text, which `Predictor` takes for a path.

BATCHES_AT_ONCE = CORES + 1  # One decodes while the others keep the engine busy.


class Answerer(Predictor):
    """Gives a row of outputs for each upload. The box comes from the pass that gave the label."""

    def __init__(self, run: StrPath | Run | Classifier, false_alarms: float | None = None) -> None:
        super().__init__(run, false_alarms=false_alarms)
        model, look = self.model, self.look
        self._has_box, classes = has_box(model), len(model.class_names)

        def box(cells: Tensor, probabilities: Tensor, extent: Tensor, size: Tensor) -> Tensor:
            kind = self._has_box, model.multi_label
            return strongest_box(cells, probabilities, *kind, extent, size)

        specs = [(shape, "float32") for shape in ((None, None, classes), (classes,), (2,))]
        self._box = in_numpy(compiled(box, model, *specs, ((2,), "int32")))
        self._one_huge = threading.Lock()
        self.answer = Gathering(self._rows, look.batch_size, BATCHES_AT_ONCE)

    def _rows(self, uploads: list[Upload]) -> list[dict[str, Any]]:
        rows, images, sizes = {}, {}, []
        for n, upload in enumerate(uploads):
            try:
                images[n], size = self._open(upload)
                sizes.append(size)
            except UnreadableImage as error:
                rows[n] = unread(self.model) | {"error": error.reason}
        if images:
            answers = self._boxed(list(images.values()), np.array(sizes, "int32"))
            rows |= {n: self._row(*answer) for n, answer in zip(images, answers, strict=True)}
        return [rows[n] for n in range(len(uploads))]

    def _boxed(self, images: Sequence[Image.Image], sizes: np.ndarray) -> Iterator[tuple]:
        """For each photo and its original's size: a row of `Answers`, and the box."""
        if isinstance(self.look, WholeLook):
            yield from zip(*self.look(images), np.zeros((len(images), 4), int), strict=True)
            return
        for found, size in zip(self.look.evidence(images), sizes, strict=True):
            box = np.zeros(4, int)
            if self.multi_label or self._has_box[found.probabilities.argmax()]:  # Most parts pass.
                box = self._box(
                    found.cells, found.probabilities, np.array(found.extent, "f4"), size
                )
            yield found.probabilities, found.passes, found.score, found.unfamiliar, box

    def _open(self, upload: Upload) -> tuple[Image.Image, tuple[int, int]]:
        if isinstance(upload, UnreadableImage):
            raise UnreadableImage(*upload.args)
        is_huge = pixels_in(upload) > PIXELS_IN_FLIGHT / BATCHES_AT_ONCE
        with self._one_huge if is_huge else nullcontext():
            return self.look.read(upload), image_size(upload)

    def _row(self, *answer: Any) -> dict[str, Any]:
        result = self.label("", *answer[:-1])
        found = vars(result) | {
            "probabilities": list(result.probabilities.values()),
            "label": result.label if result.labels is None else SEPARATOR.join(result.labels),
            "box": answer[-1].tolist(),
        }
        return {name: found[name] for name in output_names(self.model)} | {"error": ""}
