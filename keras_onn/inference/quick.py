"""Answers for a few photos in less time than it takes to import Keras.

A run's networks and its head are kept as LiteRT models; see `serving.quick`. The photos are decoded
and cut by the code that `Predictor` uses, so the answers are the same.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_onn.data.images import UnreadableImage, pixels_in, read_image
from keras_onn.data.views import cut_view, fit_input
from keras_onn.files import StrPath
from keras_onn.inference.conversions import cache_folder, keep, kept
from keras_onn.inference.litert import LiteRTEngine, in_order
from keras_onn.inference.prediction import Labeller, Prediction
from keras_onn.inference.scanning import Scanner
from keras_onn.parallel import ordered_map

__all__ = ["MOST_PHOTOS", "QuickPredictor", "cache_path"]

MOST_PHOTOS = 16  # It reads every view before the head picks, so with more it would be slower.


def cache_path(run: StrPath) -> Path | None:
    """Where the conversion of the files that `run` holds now belongs, if they can be read."""
    given, digest = Path(run).expanduser(), hashlib.sha256()
    try:
        for path in [given / "settings.json", given / "model.keras"] if given.is_dir() else [given]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return cache_folder() / f"{digest.hexdigest()[:32]}-{metadata.version('keras_onn')}.quick"


class QuickPredictor:
    """`Predictor.stream` for paths, with the default options.

    Args:
        plan: What JSON can hold: the fields of a `Labeller` as `labels`, and then either those of a
            `Scanner` as `scan`, or `size`, `value_range`, `shape` and the `boxes` of any views.
        models: The head, and then the engines.
    """

    def __init__(self, plan: dict[str, Any], models: Sequence[bytes]) -> None:
        self._plan, self._models, self._label = plan, models, Labeller(*plan["labels"])
        self._engines = [LiteRTEngine(model) for model in models[1:]]

    @classmethod
    def load(cls, path: Path) -> "QuickPredictor | None":
        if not (content := kept(path)):
            return None
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            plan, *models = map(archive.read, archive.namelist())
        return cls(json.loads(plan), models)

    def save(self, path: Path) -> None:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for number, part in enumerate([json.dumps(self._plan).encode(), *self._models]):
                archive.writestr(str(number), part)
        keep(path, content.getvalue())

    def stream(self, paths: Iterable[str]) -> Iterator[Prediction]:
        return ordered_map(self._predict, paths, pixels_in)

    def _predict(self, path: str) -> Prediction:
        try:
            inputs = self._inputs(path)
        except UnreadableImage as error:
            return Prediction(path, error=error.reason)
        head = Interpreter(model_content=self._models[0])
        places = list(zip(in_order(head.get_input_details()), inputs, strict=True))
        for place, value in places:
            head.resize_tensor_input(place, value.shape)
        head.allocate_tensors()
        for place, value in places:
            head.set_tensor(place, value.astype("float32"))
        head.invoke()
        return self._label(
            path, *(head.get_tensor(n)[0] for n in in_order(head.get_output_details()))
        )

    def _inputs(self, path: str) -> list[np.ndarray]:
        plan = self._plan
        if "scan" in plan:
            scanner = Scanner(*plan["scan"])
            cells, coarse, passes = scanner.scan(scanner.read(path), self._engines)
            return [np.array([passes]), *cells, *coarse]
        image = read_image(path, plan["size"], plan["value_range"])
        if not self._engines:
            return [fit_input(image, plan["shape"])[None]]
        return self._engines[0]([cut_view(image, plan["shape"], box) for box in plan["boxes"]])
