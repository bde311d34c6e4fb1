"""The cells inside the boxes that the user drew, at one level of a scan."""

import numpy as np
from PIL import Image

from keras_onn.data.images import shrink_image
from keras_onn.data.records import Box, Record
from keras_onn.estimators.cell_head import Marks
from keras_onn.estimators.whitening import Rarest
from keras_onn.geometry import Size
from keras_onn.tiling import level_size
from keras_onn.training.candidates import Problem
from keras_onn.training.cell_features import CellFeatures
from keras_onn.training.store import key_of

__all__ = ["BoxedCells"]

KEPT = 16  # The rarest cells of each label's boxes in a photo.
MOST_LABELS = 4  # Of a photo. Any further ones are learnt as if they had no box.


class BoxedCells:
    """Reads the boxed cells of `photos` into the store of `level`, and back as `Marks`."""

    def __init__(self, level: CellFeatures, problem: Problem, photos: np.ndarray) -> None:
        self.level, self.photos, self._names = level, photos, problem.class_names
        by_digest: dict[str, dict[str, list[Box]]] = {}
        for record in problem.some(photos):
            for box in record.boxes:
                if box.label != problem.normal:
                    by_digest.setdefault(record.digest, {}).setdefault(box.label, []).append(box)
        self._boxes = {key: sorted(each.items())[:MOST_LABELS] for key, each in by_digest.items()}
        self._places = np.flatnonzero([r.digest in self._boxes for r in problem.some(photos)])
        self.records = problem.some(photos[self._places])
        self._labels = max(map(len, self._boxes.values()), default=0)
        self.windows = {
            key_of("cells", key, self._boxes): self._labels * KEPT * each.whiten.kernel.shape[1]
            for key, each in zip(level.windows, level.whitenings, strict=True)
        }

    def least_size(self, size: Size) -> Size:
        return self.level.least_size(size)

    def read(
        self, record: Record, image: Image.Image, size: Size, keys: set[str]
    ) -> dict[str, np.ndarray]:
        labelled, level = self._boxes[record.digest], level_size(*size, self.level.frame)
        kept = [[Rarest(each, KEPT) for _ in labelled] for each in self.level.whitenings]
        reader, tops = self.level.reader, [0] * len(kept)
        for depth, band in reader.cells(shrink_image(image, level)):
            scale = np.tile(np.divide(level, size)[::-1], 2) / reader.strides[depth]
            rows, columns = np.indices(band.shape[:2])
            rows, tops[depth] = rows + tops[depth], tops[depth] + len(band)
            for rarest, (_, boxes) in zip(kept[depth], labelled, strict=True):
                left, top, right, bottom = (np.array([b[1:] for b in boxes]) * scale).T[
                    ..., None, None
                ]
                is_in = (
                    (columns + 1 > left) & (columns < right) & (rows + 1 > top) & (rows < bottom)
                )
                rarest.add(band[is_in.any(axis=0)])
        return {
            key: np.resize([rarest.bag() for rarest in each], length)
            for (key, length), each in zip(self.windows.items(), kept, strict=True)
        }

    def load(self, depth: int) -> Marks | None:
        """With each mark's photo as a place in `photos`."""
        if not self.records:
            return None
        key, length = list(self.windows.items())[depth]
        cells = self.level.store.read(self.records, [key], length)
        cells = cells.reshape(len(self.records), self._labels, KEPT, -1)
        marks = [
            (place, self._names.index(label), own)
            for place, record, rows in zip(self._places, self.records, cells, strict=True)
            for (label, _), own in zip(self._boxes[record.digest], rows, strict=False)
            if label in record.labels
        ]
        return Marks(*map(np.array, zip(*marks, strict=True)))
