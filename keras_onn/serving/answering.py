"""`Predictor` for a server: the exports' outputs, in batches across the threads that ask."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from keras_onn.data.images import UnreadableImage, image_size, pixels_in
from keras_onn.data.views import cut_view
from keras_onn.files import StrPath
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.gathering import Gathering
from keras_onn.inference.looking import Progress
from keras_onn.inference.looks import ScanLook, ViewLook
from keras_onn.inference.predictor import Predictor
from keras_onn.inference.regions import strongest_box
from keras_onn.layers.resampling import Tensor
from keras_onn.models.view_evidence import cell_logits, paint
from keras_onn.parallel import CORES, PIXELS_IN_FLIGHT
from keras_onn.runs import Classifier, Run
from keras_onn.serving.outputs import SEPARATOR, has_box, output_names, unread

__all__ = ["Answerer", "Upload"]

Upload = bytes | np.ndarray | UnreadableImage  # Never text, which `Predictor` takes for a path.
# For each photo and its original's size: probabilities, passes, score, unfamiliar, and the box.
Boxing = Callable[[Sequence[Image.Image], np.ndarray], Iterator[tuple]]

BATCHES_AT_ONCE = CORES + 1  # One decodes while the others keep the engine busy.


class Answerer(Predictor):
    """Gives a row of outputs for each upload. The box comes from the pass that gave the label."""

    def __init__(self, run: StrPath | Run | Classifier, false_alarms: float | None = None) -> None:
        super().__init__(run, false_alarms=false_alarms)
        look = self.look
        self._boxing: Boxing = lambda images, _: zip(
            *look(images), np.zeros((len(images), 4), int), strict=True
        )
        if isinstance(look, ScanLook | ViewLook):
            self._boxing = _boxed_scan(look) if isinstance(look, ScanLook) else _boxed_views(look)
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
            answers = self._boxing(list(images.values()), np.array(sizes, "int32"))
            rows |= {n: self._row(*answer) for n, answer in zip(images, answers, strict=True)}
        return [rows[n] for n in range(len(uploads))]

    def _open(self, upload: Upload) -> tuple[Image.Image, tuple[int, int]]:
        if isinstance(upload, UnreadableImage):
            raise UnreadableImage(*upload.args)
        is_huge = pixels_in(upload) > PIXELS_IN_FLIGHT / BATCHES_AT_ONCE
        with self._one_huge if is_huge else nullcontext():
            return self.look.read(upload), image_size(upload)

    def _row(self, *answer: Any) -> dict[str, Any]:
        result = self._describe("", *answer[:-1])
        found = vars(result) | {
            "probabilities": list(result.probabilities.values()),
            "label": result.label if result.labels is None else SEPARATOR.join(result.labels),
            "box": answer[-1].tolist(),
        }
        return {name: found[name] for name in output_names(self.model)} | {"error": ""}


def _boxed_scan(look: ScanLook) -> Boxing:
    model = look.model
    kind = model.has_evidence(), model.multi_label
    classes = model.num_classes
    shapes = ((None, None, classes), "float32"), ((classes,), "float32"), ((2,), "float32")

    def box(evidence: Tensor, probabilities: Tensor, extent: Tensor, size: Tensor) -> Tensor:
        return strongest_box(evidence, probabilities, *kind, extent, size)

    find_box = in_numpy(compiled(box, model, *shapes, ((2,), "int32")))

    def answers(images: Sequence[Image.Image], sizes: np.ndarray) -> Iterator[tuple]:
        for image, size in zip(images, sizes, strict=True):
            probabilities, score, unfamiliar, evidence = look._assess(look._cells(image))
            level = image.height, image.width
            extent = np.divide(evidence.shape[:2], level, dtype="float32") * model.reader.stride
            found = np.zeros(4, int)
            if model.multi_label or kind[0][probabilities.argmax()]:  # Most parts pass.
                found = find_box(evidence, probabilities, extent, size)
            yield probabilities, model.reader.tiling.count(*level), score, unfamiliar, found

    return answers


def _boxed_views(look: ViewLook) -> Boxing:
    model = look.model
    has_evidence, crop = model.has_evidence(), model.geometry.crop_size
    shape = model.passes, *model.backbone.map_shape[:2], model.unifier.num_classes

    def box(cells: Tensor, seen: Tensor, probabilities: Tensor, size: Tensor) -> Tensor:
        evidence = paint(model, cells, seen, has_evidence)
        return strongest_box(
            evidence, probabilities, has_box(model), model.multi_label, (1, 1), size
        )

    specs = [(each, "float32") for each in (shape, shape[:1], (model.num_classes,))]
    find_box = in_numpy(compiled(box, model, *specs, ((2,), "int32")))
    specs = [((None, *x), "float32") for x in ([model.backbone.width], model.backbone.map_shape)]
    logits = in_numpy(compiled(lambda *x: cell_logits(model, *x), model, *specs))

    def answers(images: Sequence[Image.Image], sizes: np.ndarray) -> Iterator[tuple]:
        cells = np.zeros((len(images), *shape), "float32")
        first_maps = np.zeros((len(images), *model.backbone.map_shape), "float32")

        def read(wanted: Tensor, is_first: bool) -> tuple[Tensor, Tensor, bool]:
            features = np.zeros((*wanted.shape, model.backbone.width), "float32")
            pairs = ops.convert_to_numpy(wanted).nonzero()
            crops = [cut_view(images[n], crop, model.boxes[v]) for n, v in np.transpose(pairs)]
            features[pairs], maps = look.engine(crops)
            cells[pairs] = logits(features[pairs], maps)
            if is_first:
                first_maps[pairs[0]] = maps
            return ops.convert_to_tensor(features), ops.convert_to_tensor(first_maps), False

        progress = look._looking(None)(read, len(images), True)[0]
        progress = Progress(*map(ops.convert_to_numpy, progress))
        probabilities, *verdict = look._judge(progress.probabilities, progress.features)
        boxes = map(find_box, cells, progress.seen, probabilities, sizes)
        return zip(probabilities, progress.seen.sum(axis=1), *verdict, boxes, strict=True)

    return answers
