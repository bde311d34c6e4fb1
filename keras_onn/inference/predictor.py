"""Images in, labels out."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from PIL import Image

from keras_onn.data.folders import find_images
from keras_onn.data.images import Frame, Source, UnreadableImage, pixels_in
from keras_onn.files import StrPath
from keras_onn.inference.looks import Evidence, open_look
from keras_onn.inference.prediction import Labeller, Prediction
from keras_onn.parallel import batched, ordered_map
from keras_onn.runs import Classifier, Run, load_trained

__all__ = ["Embedding", "Predictor"]

Passes = int | Literal["all"] | None


class Embedding(NamedTuple):
    """One image's vector, or the `error` that says why it has none. `path` may be empty."""

    path: str
    vector: np.ndarray | None = None
    error: str | None = None


class Predictor:
    """Classifies images, reading no more views or tiles of each than it needs.

    An image is a path, a file's bytes, a Pillow image, or a uint8 RGB or grey array.

    Args:
        run: A run folder, a `.keras` file, or a model.
        engine: `"auto"` runs the backbone on LiteRT where it can; `"keras"` always on Keras.
        false_alarms: The share of normal photos that may get another label, in place of the run's.

    Example:

    >>> first, *others = keras_onn.Predictor("run").predict("photos/test/ribbed")
    >>> first.label
    'ribbed'
    """

    def __init__(
        self,
        run: StrPath | Run | Classifier,
        engine: str = "auto",
        false_alarms: float | None = None,
    ) -> None:
        self.model = load_trained(run, false_alarms)
        self.class_names = list(self.model.class_names)
        self.multi_label = self.model.multi_label
        self.label = Labeller(self.class_names, self.multi_label, self.model.normal)
        self.look = open_look(self.model, engine)

    def predict(self, paths: Source | Iterable[Source], passes: Passes = None) -> list[Prediction]:
        """One `Prediction` for each image, in order. A folder stands for the images in it.

        `passes` is a fixed number of views for every image, or `"all"`, in place of early exit.
        With either, a scan skips none of its tiles.
        """
        return list(self.stream(paths, passes))

    def stream(
        self, paths: Source | Iterable[Source], passes: Passes = None
    ) -> Iterator[Prediction]:
        """Like `predict`, but lazy: memory stays flat however many paths come."""
        count = self.count(passes)
        for path, answer, error in self._map(
            lambda images: zip(*self.look(images, count), strict=True), paths
        ):
            yield Prediction(path, error=error) if error else self.label(path, *answer)

    def embed(self, images: Source | Iterable[Source]) -> Iterator[Embedding]:
        """Like `keras_onn.embed`, but lazy: a named tuple `(path, vector, error)` an image."""

        def unit_vectors(batch: list[Image.Image]) -> np.ndarray:
            vectors = self.look.embed(batch)
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

        return map(Embedding._make, self._map(unit_vectors, images))

    def evidence(self, image: Source, passes: Passes = None) -> np.ndarray:
        """The map behind an image's answer: `(rows, columns, classes)` logits, from the top left.

        A scan's logit for a class is the mean of its four strongest cells, and a normal class has
        0 throughout. The last row and column of a scan's cells may overhang the image.
        """
        return self.examine(image, passes).cells

    def examine(self, image: Source, passes: Passes = None) -> Evidence:
        return self.look.evidence([self.look.read(image)], self.count(passes))[0]

    def count(self, passes: Passes) -> int | None:
        """`passes` as a number, or `None` for early exit."""
        if passes == "all":
            return getattr(self.model, "passes", sys.maxsize)  # A scan's depend on the photo.
        if passes is not None and (not isinstance(passes, Integral) or passes < 1):
            raise ValueError(f'`passes` must be a positive integer or "all". Received: {passes!r}')
        return passes

    def _map(
        self, work: Callable[[list[Image.Image]], Iterable[Any]], given: Source | Iterable[Source]
    ) -> Iterator[tuple[str, Any, str | None]]:
        """For each image: its path, and its row of a batch's `work` or why it is unreadable."""

        def run(sources: list[Source]) -> list[tuple[str, Any, str | None]]:
            paths = [source if isinstance(source, str) else "" for source in sources]
            images, errors = {}, {}
            for n, source in enumerate(sources):
                try:
                    images[n] = self.look.read(source)
                except UnreadableImage as error:
                    errors[n] = error.reason
            rows = dict(zip(images, work(list(images.values())), strict=True)) if images else {}
            return [(path, rows.get(n), errors.get(n)) for n, path in enumerate(paths)]

        batches = batched(each_image(given), self.look.batch_size)
        for batch in ordered_map(run, batches, batch_pixels):
            yield from batch


def each_image(images: Source | Iterable[Source]) -> Iterator[Source]:
    """One image or many, with each folder replaced by the paths in it."""
    is_batch = isinstance(images, np.ndarray) and (images.ndim == 4 or images.dtype.kind in "OU")
    is_one = isinstance(images, str | os.PathLike | bytes | bytearray | Frame) and not is_batch
    for image in cast(Iterable[Any], [images] if is_one else images):
        if isinstance(image, str | os.PathLike):
            yield from find_images([image])
        elif isinstance(image, bytes | bytearray):
            yield bytes(image)
        elif isinstance(image, Frame):
            # A camera may fill the same buffer again while this frame waits its turn.
            yield image if is_one or isinstance(images, Collection) else image.copy()
        else:
            raise TypeError(
                "An image must be a path, bytes, a Pillow image or a uint8 NumPy array. "
                f"Received: {type(image).__name__}"
            )


def batch_pixels(sources: Sequence[Source]) -> int:
    """A batch's photos are decoded and shrunk one at a time, so its first stands for all."""
    return pixels_in(sources[0])


def as_predictor(run: StrPath | Run | Classifier | Predictor) -> Predictor:
    return run if isinstance(run, Predictor) else Predictor(run)
