"""Answers from a scan's tiles."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_onn.estimators.cell_head import TOP
from keras_onn.geometry import Size
from keras_onn.inference.backend import compiled, in_numpy
from keras_onn.inference.engine import lazy_engine, open_engine
from keras_onn.inference.looks.answers import Answers, Evidence, Logits
from keras_onn.inference.scanning import Scanned, Scanner, decoding_size
from keras_onn.layers.evidence_map import average_windows
from keras_onn.models import ScanClassifier


class ScanLook:
    """Reads the tiles that the model's scout picks or, given any `passes`, all of them."""

    batch_size = 1  # A photo has tiles enough for every core.

    def __init__(self, model: ScanClassifier, engine: str = "auto") -> None:
        self.model, reader, scout = model, model.reader, model.scout
        rule = [ops.convert_to_numpy(weight) for weight in scout.rule] if scout else ()
        shapes = reader.tiling.crop, reader.stride, model.frame
        self.scanner = Scanner(*shapes, model.value_range, model.scout_frame, rule)
        self.read = self.scanner.read
        networks = [each.network for each in (reader, scout) if each]
        self.engines = [open_engine(network, engine) for network in networks]
        with_features = keras.Model(networks[0].input, [networks[0].output, model.scores.input])
        self._with_features = lazy_engine(with_features, engine)

        def assess(advice: Any, cells: Any, coarse: Any = None) -> tuple[Any, ...]:
            answers, evidence = model.assess(cells, coarse, advice)
            return tuple(each[0] for each in (*answers, evidence))

        self.cell_shapes = [(1, None, None, network.output_shape[-1]) for network in networks]
        specs = [(shape, "float32") for shape in self.cell_shapes]
        self._silence = np.zeros((1, model.mapper.num_classes), "float32")
        self._assess = in_numpy(compiled(assess, model, (self._silence.shape, "float32"), *specs))
        self._describe = in_numpy(compiled(lambda cells: model.describe(cells), model, specs[-1]))

    def least_size(self, size: Size) -> Size:
        return decoding_size(size, self.model.frame)

    def __call__(
        self, images: Sequence[Image.Image], passes: int | None = None, advice: Logits = None
    ) -> Answers:
        rows = (each[: len(Answers._fields)] for each in self.evidence(images, passes, advice))
        return Answers(*map(np.array, zip(*rows, strict=True)))

    def evidence(
        self, images: Sequence[Image.Image], passes: int | None = None, advice: Logits = None
    ) -> list[Evidence]:
        scan = functools.partial(self.scanner.scan, engines=self.engines, may_skip=passes is None)
        rows = [self._silence] * len(images) if advice is None else advice[:, None]
        return [self._examine(x, scan(x), row) for x, row in zip(images, rows, strict=True)]

    def describe(self, images: Sequence[Image.Image]) -> list[tuple[np.ndarray, ...]]:
        """What the verdict sees of each image: its descriptor, and any patches as rows."""
        described = (self._describe(self.scanner.overview(x, self.engines)) for x in images)
        return [(one[0], *(x.reshape(-1, x.shape[3]) for x in rest)) for one, *rest in described]

    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        """The backbone's mean over the cells that decide the likeliest class with evidence."""
        smooth = in_numpy(functools.partial(average_windows, window=self.model.mapper.window))
        engines, vectors = [self._with_features, *self.engines[1:]], []
        for image in images:
            # Novelty may lie in a tile that the scout would skip.
            scanned = self.scanner.scan(image, engines, may_skip=False)
            evidence = self._examine(image, scanned, self._silence)
            features = smooth(scanned.maps[1])
            label = np.where(self.model.has_evidence(), evidence.probabilities, -1).argmax()
            strongest = np.argsort(-evidence.cells[..., label], axis=None, kind="stable")[:TOP]
            vectors.append(features.reshape(-1, features.shape[3])[strongest].mean(axis=0))
        return np.stack(vectors)

    def _examine(self, image: Image.Image, scanned: Scanned, advice: np.ndarray) -> Evidence:
        chances, score, unfamiliar, cells = self._assess(advice, scanned.maps[0], *scanned.coarse)
        (rows, columns, _), stride = cells.shape, self.scanner.stride
        extent = rows * stride / image.height, columns * stride / image.width
        return Evidence(chances, scanned.passes, float(score), bool(unfamiliar), cells, extent)
