"""Files in, labels out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import numpy as np
from PIL import Image

from keras_onn.data.folders import find_images
from keras_onn.data.images import Source, UnreadableImage, pixels_in
from keras_onn.files import StrPath
from keras_onn.inference.looks import Evidence, open_look
from keras_onn.parallel import batched, ordered_map
from keras_onn.runs import Classifier, Run, load_trained

__all__ = ["Prediction", "Predictor"]

Passes = int | Literal["all"] | None


@dataclass(frozen=True)
class Prediction:
    """The answer for one file. If `error` says why it is unreadable, the rest is empty.

    Attributes:
        path: The file.
        label: The most probable class; `None` if a multi-label model finds no class.
        probability: Its probability.
        probabilities: Every class's probability, by name.
        passes: How many views or tiles the backbone read.
        labels: For a multi-label model, the classes with a probability of at least a half.
        error: Why there is no answer.

    Example:

    >>> Prediction("a.jpg", error="the file is empty").as_dict()
    {'path': 'a.jpg', 'error': 'the file is empty'}
    """

    path: str
    label: str | None = None
    probability: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    passes: int = 0
    labels: list[str] | None = None
    error: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """The object that `predict --json` prints."""
        answer = ("label", "probability") if self.labels is None else ("labels",)
        names = ("error",) if self.error else (*answer, "probabilities", "passes")
        return {name: getattr(self, name) for name in ("path", *names)}


class Predictor:
    """Classifies image files, reading no more views of each than it needs.

    Args:
        run: A run folder, a `.keras` file, or a model.
        engine: `"auto"` runs the backbone on LiteRT where it can; `"keras"` always on Keras.

    Example:

    >>> first, *others = keras_onn.Predictor("run").predict("photos/test/ribbed")
    >>> first.label
    'ribbed'
    """

    def __init__(self, run: StrPath | Run | Classifier, engine: str = "auto") -> None:
        self.model = load_trained(run)
        self.class_names = list(self.model.class_names)
        self.multi_label = self.model.multi_label
        self.look = open_look(self.model, engine)

    def predict(
        self, paths: StrPath | Iterable[StrPath], passes: Passes = None
    ) -> list[Prediction]:
        """One `Prediction` for each file, in order. A folder stands for the images in it.

        `passes` is a fixed number of views for every image, or `"all"`, in place of early exit.
        A scan always reads all its tiles.
        """
        return list(self.stream(paths, passes))

    def stream(
        self, paths: StrPath | Iterable[StrPath], passes: Passes = None
    ) -> Iterator[Prediction]:
        """Like `predict`, but lazy: memory stays flat however many paths come."""
        count = self.count(passes)
        if isinstance(paths, bytes | np.ndarray | Image.Image):
            raise TypeError("`Predictor` takes file paths. For pixels, call `predictor.model`.")
        files = find_images([paths] if isinstance(paths, str | os.PathLike) else paths)
        batches = batched(files, self.look.batch_size)
        for batch in ordered_map(lambda part: self._predict(part, count), batches, batch_pixels):
            yield from batch

    def evidence(self, image: Source, passes: Passes = None) -> np.ndarray:
        """The map behind an image's answer: `(rows, columns, classes)` logits, from the top left.

        A scan's logit for a class is the mean of its four strongest cells, and a normal class has
        0 throughout. The last row and column of a scan's cells may overhang the image.
        """
        return self.examine(image, passes).cells

    def examine(self, image: Source, passes: Passes = None) -> Evidence:
        return self.look.evidence(self.look.read(image), self.count(passes))

    def count(self, passes: Passes) -> int | None:
        """`passes` as a number, or `None` for early exit."""
        if passes == "all":
            return getattr(self.model, "passes", None)  # A scan's depend on the photo.
        if passes is not None and (not isinstance(passes, Integral) or passes < 1):
            raise ValueError(f'`passes` must be a positive integer or "all". Received: {passes!r}')
        return passes

    def _predict(self, paths: list[str], passes: int | None) -> list[Prediction]:
        images: dict[int, Image.Image] = {}
        results: dict[int, Prediction] = {}
        for n, path in enumerate(paths):
            try:
                images[n] = self.look.read(path)
            except UnreadableImage as error:
                results[n] = Prediction(path, error=error.reason)
        if images:
            answers = self.look(list(images.values()), passes)
            for n, probabilities, used in zip(images, *answers, strict=True):
                results[n] = self._describe(paths[n], probabilities, int(used))
        return [results[n] for n in range(len(paths))]

    def _describe(self, path: str, probabilities: np.ndarray, passes: int) -> Prediction:
        by_name = dict(zip(self.class_names, probabilities.tolist(), strict=True))
        label = self.class_names[probabilities.argmax()]
        labels = [name for name in by_name if by_name[name] >= 0.5] if self.multi_label else None
        if labels == []:
            return Prediction(path, None, None, by_name, passes, labels)
        return Prediction(path, label, by_name[label], by_name, passes, labels)


def batch_pixels(paths: Sequence[str]) -> int:
    """A batch's photos are decoded and shrunk one at a time, so its first stands for all."""
    return pixels_in(paths[0])


def as_predictor(run: StrPath | Run | Classifier | Predictor) -> Predictor:
    return run if isinstance(run, Predictor) else Predictor(run)
