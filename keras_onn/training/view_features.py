"""The backbone's vector for each view of a photo."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from keras_onn.backbones.fingerprint import fingerprint
from keras_onn.data.images import shrink_image
from keras_onn.data.records import Record
from keras_onn.data.views import cut_view
from keras_onn.geometry import Size
from keras_onn.inference.engine import lazy_engine
from keras_onn.models import ONN
from keras_onn.parallel import batched
from keras_onn.training.store import Store, key_of

__all__ = ["ViewFeatures"]

BATCH_VIEWS = 2048  # How many views' features are in memory at once.


class ViewFeatures:
    """Reads the views of `model` into `store`, and back."""

    def __init__(self, model: ONN, store: Store) -> None:
        self.model, self.store = model, store
        recipe = fingerprint(model.backbone), model.geometry.base_size, store.value_range
        self.keys = [key_of("view", recipe, box) for box in model.boxes]
        self.windows = dict.fromkeys(self.keys, model.backbone.width)
        self._engine = lazy_engine(model.backbone.with_map(), store.engine)

    def least_size(self, size: Size) -> Size:
        return self.model.geometry.base_size

    def read(
        self, record: Record, image: Image.Image, size: Size, keys: set[str]
    ) -> dict[str, np.ndarray]:
        geometry = self.model.geometry
        boxes = {k: box for k, box in zip(self.keys, self.model.boxes, strict=True) if k in keys}
        base, vectors = shrink_image(image, geometry.base_size), []
        for some in batched(boxes.values(), 64):
            vectors += [*self._engine([cut_view(base, geometry.crop_size, b) for b in some])[0]]
        return dict(zip(boxes, vectors, strict=True))

    def load(self, records: Sequence[Record], views: Sequence[int] | None = None) -> np.ndarray:
        """`(records, views, width)`, once the store has been filled."""
        keys = self.keys if views is None else [self.keys[view] for view in views]
        return self.store.read(records, keys, self.model.backbone.width).astype("float32")

    def batches(
        self, records: Sequence[Record], views: Sequence[int] | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """`load` a part at a time, each with its place in `records`."""
        size = max(BATCH_VIEWS // len(views or self.keys), 1)
        for start in range(0, len(records), size):
            part = slice(start, start + size)
            yield part, self.load(records[part], views)
