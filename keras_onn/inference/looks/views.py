"""Answers from views, with early exit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from keras_onn.data.views import cut_view
from keras_onn.geometry import Size
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.engine import open_engine
from keras_onn.inference.looking import Looking, Progress
from keras_onn.inference.looks.answers import Answers, Evidence, Logits
from keras_onn.inference.looks.squashing import SquashingLook, mean_view
from keras_onn.layers.linear_unifier import normalize
from keras_onn.models import ONN
from keras_onn.models.view_evidence import cell_logits, paint
from keras_onn.parallel import batched

MOST_CROPS = 128  # In a batch.


class ViewLook(SquashingLook):
    """Cuts the views that `Looking` asks for with Pillow, and runs them on an engine."""

    def __init__(self, model: ONN, engine: str = "auto") -> None:
        super().__init__(model)
        self.engine = open_engine(model.backbone.with_map(), engine)
        self.engines = [self.engine]
        self._looking = functools.cache(functools.partial(Looking, model))
        self._cell_shape = model.passes, *model.backbone.map_shape[:2], model.unifier.num_classes
        logits = None, model.unifier.num_classes
        shapes = logits, (None, model.passes, model.backbone.width), logits
        specs = ((shape, "float32") for shape in shapes)
        self._judge = in_numpy(compiled(lambda *x: tuple(model.judge(*x)), model, *specs))

    def least_size(self, size: Size) -> Size:
        return self.model.geometry.base_size

    def __call__(
        self, images: Sequence[Image.Image], passes: int | None = None, advice: Logits = None
    ) -> Answers:
        return self._answers(self._look(images, passes), advice)

    def describe(self, images: Sequence[Image.Image]) -> list[tuple[np.ndarray, ...]]:
        """What the verdict sees of each image."""
        size, box = self.model.geometry.crop_size, self.model.boxes[self.model.verdict_view or 0]
        vectors = self.engine([cut_view(image, size, box) for image in images])[0]
        return list(zip(in_numpy(normalize)(vectors)))

    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        """The mean of all the model's views. With early exit, no two would be comparable."""
        return in_numpy(mean_view)(self._look(images, self.model.passes).features)

    def evidence(
        self, images: Sequence[Image.Image], passes: int | None = None, advice: Logits = None
    ) -> list[Evidence]:
        cells = np.zeros((len(images), *self._cell_shape), "float32")
        progress, boxes = self._look(images, passes, cells), self.model.boxes
        found = []
        for n, answer in enumerate(zip(*self._answers(progress, advice), strict=True)):
            seen = progress.seen[n]
            views = [boxes[view] for view in np.argsort(progress.ranks[n]) if seen[view]]
            found.append(Evidence._make([*answer, self._paint(cells[n], seen), (1.0, 1.0), views]))
        return found

    @functools.cached_property
    def _paint(self) -> Callable[..., np.ndarray]:
        model, has_evidence = self.model, self.model.has_evidence()
        specs = (self._cell_shape, "float32"), ((model.passes,), "float32")
        return in_numpy(compiled(lambda x, y: paint(model, x, y, has_evidence), model, *specs))

    @functools.cached_property
    def _cell_logits(self) -> Callable[..., np.ndarray]:
        model, shapes = self.model, ([self.model.backbone.width], self.model.backbone.map_shape)
        specs = (((None, *shape), "float32") for shape in shapes)
        return in_numpy(compiled(lambda x, y: cell_logits(model, x, y), model, *specs))

    def _answers(self, progress: Progress, advice: Logits) -> Answers:
        advice = np.zeros_like(progress.probabilities) if advice is None else advice
        probabilities, *rest = self._judge(progress.probabilities, progress.features, advice)
        return Answers(probabilities, progress.seen.sum(1).astype(int), *rest)

    def _look(
        self, images: Sequence[Image.Image], passes: int | None, cells: np.ndarray | None = None
    ) -> Progress:
        model = self.model
        first_maps: list[Any] = []

        def read(wanted: Any, notes: Any) -> tuple[Any, Any, Any]:
            photos, views = ops.convert_to_numpy(wanted).nonzero()
            features = np.zeros((*wanted.shape, model.backbone.width), "float32")
            pairs = zip(photos, views, strict=True)
            size, boxes = model.geometry.crop_size, model.boxes
            crops = (cut_view(images[n], size, boxes[view]) for n, view in pairs)
            kept = 0 if first_maps and cells is None else None  # Most maps are not needed.
            parts = [(v, m[:kept].copy()) for v, m in map(self.engine, batched(crops, MOST_CROPS))]
            vectors, maps = map(np.concatenate, zip(*parts, strict=True))
            features[photos, views] = vectors
            if cells is not None:
                cells[photos, views] = self._cell_logits(vectors, maps)
            if not first_maps:
                first_maps.append(ops.convert_to_tensor(maps[: len(images)]))
            return ops.convert_to_tensor(features), first_maps[0], notes

        return Progress(*map(ops.convert_to_numpy, self._looking(passes)(read, len(images))[0]))
