"""Each photo's rarest cells, at one level of a scan.

A photo has thousands of cells, but a class's strongest are nearly always among the few hundred that
are least usual. Training keeps only those, which bounds its disk and memory at any resolution.
"""

import io
from collections.abc import Iterator, Sequence
from functools import partial

import keras
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from keras_onn.backbones.cells import DEPTHS
from keras_onn.backbones.fingerprint import fingerprint
from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.images import decode_image, image_size, shrink_image
from keras_onn.data.records import Record
from keras_onn.data.views import cut_view
from keras_onn.estimators.cell_head import TOP
from keras_onn.estimators.linear import Linear, Moments
from keras_onn.estimators.whitening import Rarest, Whitening, damping
from keras_onn.geometry import Size
from keras_onn.inference.backend import in_numpy
from keras_onn.inference.engine import lazy_engine
from keras_onn.inference.scanning import decoding_size, read_bands
from keras_onn.layers.evidence_map import average_windows
from keras_onn.parallel import batched, ordered_map, progress
from keras_onn.tiling import Tiling, level_size
from keras_onn.training.store import Store, key_of

__all__ = ["CellFeatures", "CellReader"]

FEWEST_KEPT, MOST_KEPT, ALL_KEPT = 48, 384, 200_000  # Cells: of a photo, and of all photos.
FEWEST_SAMPLED, MOST_SAMPLED, SAMPLED_TILES = 128, 384, 3  # Photos, and tiles along each side.


class CellReader:
    """Runs a `cell_backbone` with all of `DEPTHS` over photos. The levels of a scan share one."""

    def __init__(self, network: keras.Model, engine: str) -> None:
        self.tiling = Tiling(tuple(network.input_shape[1:3]))
        self.key = fingerprint(network)
        self.widths = [output.shape[-1] for output in network.outputs]
        self.strides = [depth.stride(self.tiling) for depth in DEPTHS.values()]
        self._engine = lazy_engine(network, engine)

    def cells(self, level: Image.Image) -> Iterator[tuple[int, np.ndarray]]:
        """A depth's place and its next rows of cells, `(rows, columns, width)`, to the last."""
        windows = [depth.window for depth in DEPTHS.values()]
        held: list[list[np.ndarray]] = [[] for _ in windows]
        for bands in read_bands(level, self._engine, self.tiling, self.strides):
            for n, band in enumerate(bands):
                if windows[n] == 1:
                    yield n, band
                else:  # Its windows reach into the next band.
                    held[n].append(band)
        for n, bands in enumerate(held):
            if bands:
                average = in_numpy(partial(average_windows, window=windows[n]))
                yield n, average(np.concatenate(bands)[None])[0]


class CellFeatures:
    """Reads the rarest cells of `records` at `frame` into `store`, and back.

    Attributes:
        whitenings: For each depth, what is usual. It comes from a sample of `records`, and never
            from their labels.
    """

    def __init__(
        self, reader: CellReader, frame: Size, records: Sequence[Record], store: Store
    ) -> None:
        self.reader, self.frame, self.store = reader, frame, store
        count = int(np.clip(len(records) // 8, FEWEST_SAMPLED, MOST_SAMPLED))
        sample = sorted(records, key=lambda record: record.digest)[:count]
        self.key = key_of(
            "cells", reader.key, frame, store.value_range, [record.digest for record in sample]
        )
        arrays = np.load(io.BytesIO(store.remember(self.key, lambda: self._whitenings(sample))))
        linears = [Linear(*pair) for pair in batched(arrays.values(), 2)]
        self.whitenings = [Whitening(*pair) for pair in batched(linears, 2)]

        most = int(np.clip(ALL_KEPT // len(records), FEWEST_KEPT, MOST_KEPT))
        cells = [np.prod([-(-side // stride) for side in frame]) for stride in reader.strides]
        self._shapes = [
            (int(np.clip(count // 2, 2 * TOP, most)), whitening.whiten.kernel.shape[1])
            for count, whitening in zip(cells, self.whitenings, strict=True)
        ]
        self.windows = {
            key_of("cells", self.key, depth, shape): shape[0] * shape[1]
            for depth, shape in zip(DEPTHS, self._shapes, strict=True)
        }

    def least_size(self, size: Size) -> Size:
        return decoding_size(size, self.frame)

    def read(
        self, record: Record, image: Image.Image, size: Size, keys: set[str]
    ) -> dict[str, np.ndarray]:
        pairs = zip(self.whitenings, self._shapes, strict=True)
        kept = [Rarest(whitening, count) for whitening, (count, _) in pairs]
        for depth, cells in self.reader.cells(shrink_image(image, level_size(*size, self.frame))):
            kept[depth].add(cells.reshape(-1, cells.shape[2]))
        return {key: rarest.bag() for key, rarest in zip(self.windows, kept, strict=True)}

    def load(self, records: Sequence[Record], depth: int) -> np.ndarray:
        """`(records, cells, width)`: the bags of `estimators.cell_head`."""
        key, length = list(self.windows.items())[depth]
        return self.store.read(records, [key], length).reshape(-1, *self._shapes[depth])

    def scores(self, record: Record, depth: int, head: Linear) -> np.ndarray:
        """What a head on bags gives for all of a photo's cells: `(rows, columns, classes)`."""
        size, whitening = image_size(data := unchanged_bytes(record)), self.whitenings[depth]
        image = decode_image(data, self.least_size(size), self.store.value_range)
        linear, scores = whitening.whiten.then(head.kernel), []
        for place, band in self.reader.cells(shrink_image(image, level_size(*size, self.frame))):
            if place == depth:
                rows = band.reshape(-1, band.shape[2])
                damped = linear(rows) * damping(whitening.rarity(rows))[:, None]
                scores.append(damped.reshape(*band.shape[:2], -1))
        return np.concatenate(scores) + head.bias

    def _whitenings(self, sample: Sequence[Record]) -> bytes:
        def some_cells(record: Record) -> list[tuple[int, np.ndarray]]:
            size = image_size(data := unchanged_bytes(record))
            level, rng = (
                level_size(*size, self.frame),
                np.random.default_rng(int(record.digest, 16)),
            )
            (top, bottom), (left, right) = (self._some_tiles(level[n], n, rng) for n in (0, 1))
            box = np.divide([left, top, right, bottom], level[::-1] * 2).tolist()
            image = decode_image(data, self.least_size(size), self.store.value_range)
            crop = cut_view(image, (bottom - top, right - left), box)
            return list(self.reader.cells(Image.fromarray(crop)))

        moments = [Moments(width, 1) for width in self.reader.widths]
        with threadpool_limits(1):
            for parts in progress(ordered_map(some_cells, sample), "Sampling cells", len(sample)):
                for depth, cells in parts:
                    rows = cells.reshape(-1, cells.shape[2])
                    moments[depth].add(rows, np.ones((len(rows), 1)))
        arrays = [array for each in moments for linear in Whitening.of(each) for array in linear]
        np.savez(buffer := io.BytesIO(), *arrays)
        return buffer.getvalue()

    def _some_tiles(self, length: int, dimension: int, rng: np.random.Generator) -> tuple[int, int]:
        """The span of a few of the level's own tiles, so that its edges are known to be usual."""
        tiling = self.reader.tiling
        starts = tiling.axis(length, dimension, tiling.overlap).starts
        first = rng.integers(1 - SAMPLED_TILES, len(starts)) if len(starts) > SAMPLED_TILES else 0
        some = starts[max(first, 0) : first + SAMPLED_TILES]
        return int(some[0]), int(min(some[-1] + tiling.crop[dimension], length))
