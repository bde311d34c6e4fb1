"""The ONN paper's four stages, sections 3.1 to 3.4."""

import gc
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_onn.backbones.fingerprint import fingerprint
from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.collection import Collection, collect
from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.data.views import cut_view
from keras_onn.estimators.losses import activate, photo_weights, surprise
from keras_onn.files import StrPath
from keras_onn.geometry import WHOLE
from keras_onn.inference.engine import KerasEngine
from keras_onn.inference.metrics import encode, score
from keras_onn.layers import LinearUnifier
from keras_onn.models import ONN
from keras_onn.parallel import ordered_map, progress
from keras_onn.training.candidates import Problem
from keras_onn.training.cluster import Cluster
from keras_onn.training.paper.checkpoint import Checkpoint
from keras_onn.training.paper.loop import Recipe, Task, descend
from keras_onn.training.paper.start import solved_head
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures

__all__ = ["Stages"]

Boxes = Sequence[Sequence[float]]


class Stages:
    """Trains an `ONN` in place, one stage at a time. Each stage works without the ones before it.

    The training stages return each epoch's validation loss, and keep the weights of the lowest.
    After a kill, the same calls with the same `cache` go on from the last finished epoch.

    Args:
        model: The model. Its `class_names` are the data's, in order.
        data: Any source that `train` takes.
        cache: A folder for features and checkpoints.
        strategy: As for `train`, but one device by default. Build the model outside its scope.
        engine: As for `Predictor`.
        seed: Seeds the split, the order of the images, the focal points and dropout.

    Attributes:
        head: The linear head that the first two stages train with the backbone.

    Example:

    >>> model = keras_onn.ONN("MobileNetV3Small", 3, weights=None, crop_size=32, levels=2)
    >>> stages, recipe = Stages(model, "photos", cache="work"), keras_onn.training.Recipe(epochs=2)
    >>> len(stages.unification(recipe)), stages.score_merged()["images"]
    (2, 12)
    """

    def __init__(
        self,
        model: ONN,
        data: Any,
        cache: StrPath,
        *,
        strategy: Any = None,
        engine: str = "auto",
        seed: int = 0,
    ) -> None:
        self.cache = Path(cache)
        if not isinstance(data, Collection):
            data = collect(data, self.cache / "images", seed=seed)
            for note in filter(None, [*data.notes, data.strangers_note]):
                logging.getLogger("keras_onn").warning("%s", note)
        if len(data.class_names) == 1 and not data.multi_label:
            raise ValueError(f"The stages need at least two classes, not only {data.class_names}.")
        if len(data.class_names) != model.num_classes or model.is_stacked:
            raise ValueError(
                f"The stages need a model with the data's {len(data.class_names)} classes, and "
                "separate views. Train a stacked model with `fit`."
            )
        self.model, self.data, self.engine, self.seed = model, data, engine, seed
        self.cluster, model.value_range = Cluster(strategy), data.value_range
        self.head = LinearUnifier(model.num_classes, "per_view")
        self.head.build((None, 1, model.backbone.width))
        self.head.set_weights([np.zeros_like(weight) for weight in self.head.get_weights()])

    def baseline(self, recipe: Recipe | None = None, box: Sequence[float] = WHOLE) -> list[float]:
        """Stage 1: trains the backbone on the whole image, or on one `box` of it."""
        return self._train_backbone("Baseline", [[box]], recipe or Recipe())

    def focal_point_training(self, recipe: Recipe | None = None) -> list[float]:
        """Stage 2: trains the backbone on the levels of a focal point drawn for each image."""
        boxes = self.model.geometry.boxes
        stacks = [[boxes[place] for place in stack] for stack in self.model.geometry.index]
        return self._train_backbone("Focal point training", stacks, recipe or Recipe())

    def unification(self, recipe: Recipe | None = None, solved_start: bool = True) -> list[float]:
        """Stage 3: trains the unifier on the frozen backbone's cached features.

        An untrained dense or fold unifier starts as a solved linear head, or with `solved_start`
        false from random weights, as in the paper. The start is kept if no epoch improves on it.
        """
        model, (train, val) = self.model, map(self.data.split, ("train", "val"))
        features = self._features(train + val)
        if solved_start and not (model.is_trained or model.has_linear_head):
            problem = Problem.of(replace(self.data, has_own_validation=True), model.normal)
            model.unifier.start_from_views(solved_head(problem, features))

        def load(item: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            vectors = features.load([train[item]])
            is_linear = model.has_linear_head
            inputs = vectors if is_linear else vectors[:, np.array(model.geometry.index)]
            return inputs, np.broadcast_to(
                self._targets([train[item]]), (1, *unifier.output_shape[1:])
            )

        inputs = keras.Input(model.unifier.input.shape[1:])
        unifier = keras.Model(inputs, model.unifier(inputs))
        estimates = unifier.output_shape[1]
        # Only some focal points hold evidence, so judge them merged.
        if model.merger.mode == "max":
            unifier, estimates = keras.Model(inputs, model.merger(unifier.output)), 1

        def validate() -> float:
            parts = (self._activate(unifier(model.arrange(x))) for _, x in features.batches(val))
            return self._loss((rows for part in parts for rows in part), val)

        task = Task(
            "Unification", unifier, len(train), estimates, load, validate, model.multi_label, True
        )
        return self._descend(task, replace(recipe or Recipe(), unfrozen=1.0), features.keys)

    def score_backbone(self, split: str = "test", box: Sequence[float] = WHOLE) -> dict[str, Any]:
        """Rows 1 and 2 of the paper's Table 1: the backbone and `head` on the whole image."""
        records = self._split(split)
        return self._score(((rows, 1) for rows in self._classify(records, [box])), records)

    def score_unified(self, split: str = "test") -> dict[str, Any]:
        """Row 3: each focal point as an answer of its own."""
        model, records = self.model, self._split(split)
        parts = (
            model.unifier(model.arrange(x)) for _, x in self._features(records).batches(records)
        )
        levels = len(model.geometry.sizes)
        return self._score(((rows, levels) for x in parts for rows in self._activate(x)), records)

    def score_merged(self, split: str = "test") -> dict[str, Any]:
        """Stage 4 and row 4: the focal points merged into one answer. Merging has no weights."""
        model, records = self.model, self._split(split)
        parts = (model.logits(x) for _, x in self._features(records).batches(records))
        answers = ((row[None], model.passes) for x in parts for row in self._activate(x))
        return self._score(answers, records)

    def _train_backbone(self, name: str, stacks: Sequence[Boxes], recipe: Recipe) -> list[float]:
        model, (train, val) = self.model, map(self.data.split, ("train", "val"))
        geometry = model.geometry

        def load(item: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            image, crops = self._read(train[item]), []
            for box in stacks[int(rng.integers(len(stacks)))]:
                crop = cut_view(
                    image, geometry.crop_size, _jitter(box, rng) if recipe.augment else box
                )
                crops.append(crop[:, ::-1] if recipe.augment and rng.random() < 0.5 else crop)
            return np.stack(crops), self._targets([train[item]] * len(crops))[:, None]

        def validate() -> float:
            boxes = list(dict.fromkeys(box for stack in stacks for box in map(tuple, stack)))
            return self._loss(self._classify(val, boxes), val)

        crops = keras.Input((*geometry.crop_size, 3))
        logits = self.head(keras.layers.Reshape((1, -1))(model.backbone(crops)))
        network = keras.Model(crops, logits)
        task = Task(name, network, len(train), len(stacks[0]), load, validate, model.multi_label)
        return self._descend(task, recipe, (fingerprint(model.backbone), geometry.sizes, stacks))

    def _descend(self, task: Task, recipe: Recipe, inputs: object) -> list[float]:
        gc.collect()  # Keras models hold cycles, so earlier copies of the backbone linger.
        records = [(record.digest, record.labels, record.split) for record in self.data.records]
        key = task.name, recipe, inputs, records, self.data.value_range, self.seed
        checkpoint = Checkpoint.of(self.cache, self.cluster, key, task.model)
        return descend(task, recipe, checkpoint, self.cluster, self.seed)

    def _classify(self, records: Sequence[Record], boxes: Boxes) -> Iterator[np.ndarray]:
        """For each record, the probabilities of each box under the backbone and `head`."""
        geometry, read = self.model.geometry, KerasEngine(self.model.backbone)

        def classify(record: Record) -> np.ndarray:
            image = self._read(record)
            (vectors,) = read([cut_view(image, geometry.crop_size, box) for box in boxes])
            return self._activate(self.head(vectors[None]))[0]

        rows = self.cluster.map(lambda share: ordered_map(classify, share), records)
        return progress(rows, "Scoring", len(records))

    def _read(self, record: Record) -> Image.Image:
        size = self.model.geometry.base_size
        return read_image(unchanged_bytes(record), size, self.data.value_range)

    def _features(self, records: Sequence[Record]) -> ViewFeatures:
        store = Store(self.cache, self.engine, self.cluster, self.data.value_range)
        features = ViewFeatures(self.model, store)
        features.store.fill(records, [features])
        return features

    def _split(self, name: str) -> list[Record]:
        if not (records := self.data.split(name)):
            raise ValueError(f"The data has no {name} split.")
        return records

    def _targets(self, records: Sequence[Record]) -> np.ndarray:
        return encode(records, self.data.class_names)

    def _activate(self, logits: Any) -> np.ndarray:
        return activate(ops.convert_to_numpy(logits), self.model.multi_label)

    def _loss(self, estimates: Iterable[np.ndarray], records: Sequence[Record]) -> float:
        """The log loss of a stream that holds each record's rows of probabilities."""
        is_multi, targets = self.model.multi_label, self._targets(records)
        losses = [surprise(*pair, is_multi).mean() for pair in zip(estimates, targets, strict=True)]
        return float(photo_weights(targets, is_multi) @ losses)

    def _score(self, answers: Any, records: Sequence[Record]) -> dict[str, Any]:
        """Scores `(rows, passes)` for each record, where each row counts as one answer."""
        pairs = zip(answers, records, strict=True)
        rows = ((record, row, passes) for (group, passes), record in pairs for row in group)
        return score(rows, self.data.class_names, self.model.multi_label).scores


def _jitter(box: Sequence[float], rng: np.random.Generator) -> list[float]:
    start, stop = np.array(box[:2]), np.array(box[2:])
    side = np.minimum((stop - start) * rng.uniform(0.8, 1.1) * rng.uniform(0.93, 1.07, 2), 1)
    centre = (start + stop) / 2 + rng.uniform(-0.1, 0.1, 2) * side
    start = np.clip(centre - side / 2, 0, 1 - side)
    return [*start, *np.minimum(start + side, 1)]
