"""Answers from a scan's tiles."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_onn.data.images import Source, decode_image, image_size, shrink_image
from keras_onn.estimators.cell_head import TOP
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.engine import Engine, lazy_engine, open_engine
from keras_onn.inference.looks.answers import Answers, Evidence
from keras_onn.layers.evidence_map import average_windows
from keras_onn.models import ScanClassifier
from keras_onn.tiling import Axis, Tiling, assemble, cut_tile, level_size

# A JPEG is decoded at no less than this many times a scan's level. Its own shrinking is sharper
# than ours, and a photo must give the same cells whatever its format.
HEADROOM = 2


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
        rows = (each[: len(Answers._fields)] for each in self.evidence(images))
        return Answers(*map(np.array, zip(*rows, strict=True)))

    def evidence(self, images: Sequence[Image.Image], passes: int | None = None) -> list[Evidence]:
        return [self._examine(image) for image in images]

    def _examine(self, image: Image.Image) -> Evidence:
        probabilities, score, unfamiliar, cells = self._assess(self._cells(image))
        (rows, columns, _), reader = cells.shape, self.model.reader
        extent = rows * reader.stride / image.height, columns * reader.stride / image.width
        tiles = reader.tiling.count(image.height, image.width)
        return Evidence(probabilities, tiles, float(score), bool(unfamiliar), cells, extent)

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
