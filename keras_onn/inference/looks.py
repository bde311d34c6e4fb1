"""Answering for decoded photos: one class for each way in which a model looks at them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_onn.data.images import Source, decode_image, image_size, read_image, shrink_image
from keras_onn.data.views import cut_view, fit_input
from keras_onn.estimators.cell_head import TOP
from keras_onn.geometry import Size
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.engine import Engine, lazy_engine, open_engine
from keras_onn.inference.looking import Looking, Progress
from keras_onn.layers.evidence_map import average_windows
from keras_onn.layers.linear_unifier import normalize
from keras_onn.layers.verdict import Judged, judged
from keras_onn.models import ONN, ScanClassifier
from keras_onn.models.classes import place_of_normal
from keras_onn.models.view_evidence import cell_logits, paint
from keras_onn.parallel import batched
from keras_onn.runs import Classifier
from keras_onn.tiling import Axis, Tiling, assemble, cut_tile, level_size

MOST_PHOTOS, MOST_PIXELS, MOST_CROPS = 16, 16_000_000, 128  # In a batch.
# A JPEG is decoded at no less than this many times a scan's level. Its own shrinking is sharper
# than ours, and a photo must give the same cells whatever its format.
HEADROOM = 2


class Answers(NamedTuple):
    probabilities: np.ndarray
    passes: np.ndarray
    score: np.ndarray
    unfamiliar: np.ndarray


class Evidence(NamedTuple):
    """One photo's answer, and the map that gave it.

    Attributes:
        probabilities: `(classes,)`.
        cells: `(rows, columns, classes)` logits.
        extent: The share of the photo's height and width that the map spans, 1 or a little more.
        views: The boxes of the views that were read, in order; none for a scan.
        unfamiliar: As in `Prediction`.
    """

    probabilities: np.ndarray
    cells: np.ndarray
    extent: tuple[float, float] = (1.0, 1.0)
    views: Sequence[Sequence[float]] = ()
    unfamiliar: bool = False


def fixed_input(model: Classifier) -> tuple[int, int, int] | None:
    """The input shape of a model that must be called whole; `None` if it can go crop by crop."""
    if isinstance(model, ONN):
        return (*model.geometry.base_size, 3) if model.is_stacked else None
    return None if isinstance(model, ScanClassifier) else model.image_shape


def input_size(model: Classifier) -> Size:
    """The size beyond which an image holds nothing for a model that squashes it."""
    return (fixed_input(model) or model.geometry.base_size)[:2]


def judge_whole(model: Classifier, images: Any) -> Judged:
    """The answers of a model with a `fixed_input`."""
    evidence = () if model.verdict is None else (model.describe(images),)
    normal = place_of_normal(model.normal, model.class_names, model.multi_label)
    return judged(model.verdict, normal, model(images), *evidence)


def _mean_view(features: Any) -> Any:
    """`(batch, views, width)` as `(batch, width)`, with the same say for every view."""
    return ops.mean(normalize(ops.cast(features, "float32")), axis=1)


def open_look(model: Classifier, engine: str) -> "Look":
    if isinstance(model, ScanClassifier):
        return ScanLook(model, engine)
    shape = fixed_input(model)
    return WholeLook(model, shape) if shape else ViewLook(model, engine)


class _SquashingLook:
    def __init__(self, model: Classifier) -> None:
        self.model, self._size = model, input_size(model)
        self.batch_size = int(np.clip(MOST_PIXELS // np.prod(self._size), 1, MOST_PHOTOS))

    def read(self, source: Source) -> Image.Image:
        return read_image(source, self._size, self.model.value_range)


class WholeLook(_SquashingLook):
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
        return in_numpy(compiled(lambda x: _mean_view(passes(x)), model, spec))

    def evidence(self, image: Image.Image, passes: int | None = None) -> Evidence:
        raise ValueError("This needs a model that reads views or tiles: not BRP, nor stacked.")


class ViewLook(_SquashingLook):
    """Cuts the views that `Looking` asks for with Pillow, and runs them on an engine."""

    def __init__(self, model: ONN, engine: str = "auto") -> None:
        super().__init__(model)
        self.engine = open_engine(model.backbone.with_map(), engine)
        self._looking = functools.cache(functools.partial(Looking, model))
        shapes = (None, model.unifier.num_classes), (None, model.passes, model.backbone.width)
        specs = ((shape, "float32") for shape in shapes)
        self._judge = in_numpy(compiled(lambda *x: tuple(model.judge(*x)), model, *specs))

    def __call__(self, images: Sequence[Image.Image], passes: int | None = None) -> Answers:
        progress = self._look(images, passes)
        probabilities, *rest = self._judge(progress.probabilities, progress.features)
        return Answers(probabilities, progress.seen.sum(1).astype(int), *rest)

    def describe(self, images: Sequence[Image.Image]) -> list[tuple[np.ndarray, ...]]:
        """What the verdict sees of each image."""
        size, box = self.model.geometry.crop_size, self.model.boxes[self.model.verdict_view or 0]
        vectors = self.engine([cut_view(image, size, box) for image in images])[0]
        return list(zip(in_numpy(normalize)(vectors)))

    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        """The mean of all the model's views. With early exit, no two would be comparable."""
        return in_numpy(_mean_view)(self._look(images, self.model.passes).features)

    def evidence(self, image: Image.Image, passes: int | None = None) -> Evidence:
        model = self.model
        cells = np.zeros(
            (model.passes, *model.backbone.map_shape[:2], model.unifier.num_classes), "f4"
        )
        progress = self._look([image], passes, cells)
        seen = progress.seen[0]
        views = [model.boxes[view] for view in np.argsort(progress.ranks[0]) if seen[view]]
        painted = in_numpy(lambda x, y: paint(model, x, y, model.has_evidence()))(cells, seen)
        probabilities, _, unfamiliar = self._judge(progress.probabilities, progress.features)
        return Evidence(probabilities[0], painted, views=views, unfamiliar=bool(unfamiliar[0]))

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
                cells[views] = ops.convert_to_numpy(cell_logits(model, vectors, maps))
            if not first_maps:
                first_maps.append(ops.convert_to_tensor(maps[: len(images)]))
            return ops.convert_to_tensor(features), first_maps[0], notes

        return Progress(*map(ops.convert_to_numpy, self._looking(passes)(read, len(images))[0]))


class ScanLook:
    """Reads all of a photo's tiles on an engine. A scan does not stop early."""

    batch_size = 1  # A photo has tiles enough for every core.

    def __init__(self, model: ScanClassifier, engine: str = "auto") -> None:
        self.model = model
        network = model.reader.network
        self.engine = open_engine(network, engine)
        with_features = keras.Model(network.input, [network.output, model.scores.input])
        self._with_features = lazy_engine(with_features, engine)

        def assess(cells: Any) -> tuple[Any, ...]:
            answers, evidence = model.assess(cells)
            return tuple(each[0] for each in (*answers, evidence))

        spec = (1, None, None, model.reader.network.output_shape[-1]), "float32"
        self._assess = in_numpy(compiled(assess, model, spec))
        self._describe = in_numpy(compiled(lambda cells: model.describe(cells), model, spec))

    def read(self, source: Source) -> Image.Image:
        height, width = level_size(*image_size(source), self.model.frame)
        image = decode_image(source, (HEADROOM * height, HEADROOM * width), self.model.value_range)
        return shrink_image(image, (height, width))

    def __call__(self, images: Sequence[Image.Image], passes: int | None = None) -> Answers:
        probabilities, *rest = zip(*(self._assess(self._cells(x))[:3] for x in images), strict=True)
        tiles = [self.model.reader.tiling.count(image.height, image.width) for image in images]
        return Answers(*map(np.array, (probabilities, tiles, *rest)))

    def evidence(self, image: Image.Image, passes: int | None = None) -> Evidence:
        probabilities, _, unfamiliar, evidence = self._assess(self._cells(image))
        (rows, columns, _), stride = evidence.shape, self.model.reader.stride
        extent = rows * stride / image.height, columns * stride / image.width
        return Evidence(probabilities, evidence, extent, unfamiliar=bool(unfamiliar))

    def describe(self, images: Sequence[Image.Image]) -> list[tuple[np.ndarray, ...]]:
        """What the verdict sees of each image: its descriptor, and any patches as rows."""
        described = (self._describe(self._cells(image)) for image in images)
        return [(one[0], *(x.reshape(-1, x.shape[3]) for x in rest)) for one, *rest in described]

    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        """The backbone's mean over the cells that decide the likeliest class with evidence."""
        reader, vectors = self.model.reader, []
        smooth = in_numpy(functools.partial(average_windows, window=self.model.mapper.window))
        for image in images:
            bands = read_bands(image, self._with_features, reader.tiling, [reader.stride] * 2)
            cells, features = map(np.concatenate, zip(*bands, strict=True))
            probabilities, _, _, evidence = self._assess(cells[None])
            label = np.where(self.model.has_evidence(), probabilities, -1).argmax()
            strongest = np.argsort(-evidence[..., label], axis=None, kind="stable")[:TOP]
            rows = smooth(features[None]).reshape(-1, features.shape[2])
            vectors.append(rows[strongest].mean(axis=0))
        return np.stack(vectors)

    def _cells(self, image: Image.Image) -> np.ndarray:
        reader = self.model.reader
        bands = read_bands(image, self.engine, reader.tiling, [reader.stride])
        return np.concatenate([band for (band,) in bands])[None]


Look = ScanLook | ViewLook | WholeLook


def read_bands(
    image: Image.Image, engine: Engine, tiling: Tiling, strides: Sequence[int]
) -> Iterator[list[np.ndarray]]:
    """For each row of tiles, its part of each of the engine's maps, which have `strides`."""
    pixels = np.asarray(image)
    axes = [(tiling.axis(image.height, 0, s), tiling.axis(image.width, 1, s)) for s in strides]

    for number, top in enumerate(axes[0][0].starts):
        tiles = [cut_tile(pixels, top, left, tiling.crop) for left in axes[0][1].starts]
        outputs, bands = engine(tiles), []
        for maps, (rows, columns) in zip(outputs, axes, strict=True):
            tile, within = np.divmod(rows.cells, maps.shape[1])
            bands.append(assemble(maps, Axis([top], within[tile == number]), columns)[0])
        yield bands
